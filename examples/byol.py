"""BYOL (Grill et al. 2020) as an online method, from Lightly's parts.

ssocl run --method examples/byol.py:BYOL --set momentum=0.9 --data synthetic --out runs/byol
"""

from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead

from avalanche_ssocl import SelfSupervisedStrategy
from avalanche_ssocl.objectives import TwoViews


class BYOL(SelfSupervisedStrategy):
    """Each view predicts what a slowly moving teacher makes of the other."""

    def __init__(self, *, momentum=0.99, width=1024, lr=0.1, buffer="reservoir", **shared):
        super().__init__(lr=lr, buffer=buffer, **shared)
        self.momentum = momentum
        self.width = width

    def make_objective(self, encoder, views):
        return TwoViews(
            encoder,
            views,
            loss=NegativeCosineSimilarity(),
            head=BYOLProjectionHead(encoder.dim, self.width, 256),
            predictor=BYOLPredictionHead(256, self.width, 256),
            teacher_momentum=self.momentum,
        )
