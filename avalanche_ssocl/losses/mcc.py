"""The multi-crop contrastive loss."""

import math

import torch
from torch import Tensor

from avalanche_ssocl.losses.base import MultiViewLoss
from avalanche_ssocl.runtime.tensors import unit

TEMPERATURE = 0.07
"""From the authors' code."""


class MCCLoss(MultiViewLoss):
    """Multi-crop contrastive loss (Imai et al. 2024).

    As in the authors' code, each crop must pick its own image's unit mean out of the batch's.

    Args:
        temperature: Divides the cosines.
        as_printed: Use the paper's Eq. 3 instead, where each raw mean picks among all crops. That
            form cannot fall below ``log(views)``.

    >>> round(MCCLoss()(torch.eye(4).expand(3, 4, 4)).item(), 4)
    0.0
    """

    def __init__(self, temperature: float = TEMPERATURE, as_printed: bool = False) -> None:
        super().__init__()
        if temperature <= 0:
            raise ValueError(f"temperature must be positive, got {temperature}")
        self.temperature, self.as_printed = temperature, as_printed

    def of_noise(self, views: int, batch: int) -> float:
        """About what unrelated projections score, where chance is ``log(batch)``.

        A crop is part of its own image's mean, so its cosine to that mean is ``1 / sqrt(views)``
        even if nothing has been learned. With few views, that alone picks the right image.
        """
        head_start = 1 / (self.temperature * math.sqrt(views))
        return math.log1p((batch - 1) * math.exp(-head_start))

    def on_unit(self, z: Tensor) -> Tensor:
        means = z.mean(dim=0)
        logits = z @ (means if self.as_printed else unit(means)).T / self.temperature
        own = logits.diagonal(dim1=1, dim2=2)
        return (torch.logsumexp(logits, dim=(0, 1) if self.as_printed else 2) - own).mean()
