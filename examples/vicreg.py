"""VICReg (Bardes et al. 2022) as an online method, from Lightly's parts.

ssocl run --method examples/vicreg.py:VICReg --set width=512 --data synthetic --out runs/vicreg
"""

import torch
from lightly.loss import VICRegLoss
from lightly.models.modules.heads import VICRegProjectionHead

from avalanche_ssocl import SelfSupervisedStrategy
from avalanche_ssocl.objectives import TwoViews


class VICReg(SelfSupervisedStrategy):
    """Views agree, while each dimension keeps its variance and is uncorrelated with the others."""

    def __init__(self, *, width=1024, lr=0.001, buffer="reservoir", **shared):
        super().__init__(lr=lr, buffer=buffer, **shared)
        self.width = width

    def make_objective(self, encoder, views):
        head = VICRegProjectionHead(encoder.dim, self.width, self.width)
        return TwoViews(encoder, views, VICRegLoss(), head)

    def default_optimizer(self, parameters, lr):
        return torch.optim.AdamW(parameters, lr)
