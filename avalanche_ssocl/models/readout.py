"""A closed-form last layer that suits nearest-neighbour search."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast

GRID = 2
RANK = 256


class Readout(nn.Module):
    """Pools a feature map by its root mean square on a 2x2 grid, then damps the leading axes.

    A few directions, such as overall colour, otherwise decide every cosine. `fit` needs no labels.
    """

    centre: Tensor
    axes: Tensor
    gains: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = channels * GRID**2
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(RANK, width))
        self.register_buffer("gains", torch.zeros(RANK))

    @staticmethod
    def pool(maps: Tensor) -> Tensor:
        """``(n, channels, h, w)`` maps to unit vectors."""
        return F.normalize(F.adaptive_avg_pool2d(maps.float().square(), GRID).flatten(1).sqrt())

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

    def forward(self, maps: Tensor) -> Tensor:
        with autocast(maps.device, "float32"):
            x = self.pool(maps) - self.centre
            return x.addmm_(x @ self.axes.T * self.gains, self.axes)
