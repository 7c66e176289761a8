"""A closed-form last layer that suits nearest-neighbour search."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast

RANK = 256


class Readout(nn.Module):
    """Pools the top and bottom halves of some feature maps, then damps the leading axes.

    A few directions, such as overall colour, otherwise decide every cosine. `fit` needs no labels.
    """

    centre: Tensor
    axes: Tensor
    gains: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(RANK, width))
        self.register_buffer("gains", torch.zeros(RANK))

    @staticmethod
    def pool(maps: Sequence[Tensor]) -> Tensor:
        """Each ``(n, channels, h, w)`` map's root mean squares as a unit vector, side by side."""
        halves = (F.adaptive_avg_pool2d(each.float().square(), (2, 1)).sqrt() for each in maps)
        return torch.cat([F.normalize(half.flatten(1)) for half in halves], dim=1)

    def fit(self, pooled: Tensor) -> None:
        """Find the leading axes of a sample from `pool`."""
        with autocast(pooled.device, "float32"):
            centre = pooled.mean(dim=0)
            spread = (pooled - centre).double()
            variances, mixtures = torch.linalg.eigh(spread @ spread.T)
            variances, mixtures = variances.clamp(min=0).flip(0), mixtures.flip(1)[:, :RANK]
            gains = (4 * variances / (variances.mean() + 1e-9) + 1)[:RANK] ** -0.35 - 1
            self.axes.zero_()[: len(gains)] = F.normalize(mixtures.T @ spread, eps=1e-6)
            self.gains.zero_()[: len(gains)] = gains
            self.centre.copy_(centre)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        with autocast(self.centre.device, "float32"):
            x = self.pool(maps) - self.centre
            return x.addmm_(x @ self.axes.T * self.gains, self.axes)
