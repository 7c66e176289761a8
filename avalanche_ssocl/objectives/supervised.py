"""Supervised pre-training."""

import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.views import Views


class Supervised(Objective):
    """Cross-entropy, averaged over all crops. The only objective that takes labels."""

    min_views = 1

    def __init__(self, encoder: Encoder, views: Views, n_classes: int) -> None:
        super().__init__(encoder, views, nn.Linear(encoder.dim, n_classes))

    def forward(self, images: Tensor, labels: Tensor) -> Outcome:
        h = self.encode(self.render(images), len(images))
        loss = F.cross_entropy(self.head(h).flatten(0, 1).float(), labels.repeat(len(h)))
        return Outcome(loss, unit(h.detach().mean(dim=0)), {"cross_entropy": loss})
