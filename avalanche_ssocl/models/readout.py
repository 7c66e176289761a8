"""A closed-form last layer that suits nearest-neighbour search."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast, in_float64

# These were tuned on images held out of CIFAR-10's training set.
RANK = 256
"""The leading axes that are damped."""
GRID = (2, 1)
"""A feature map is pooled over its top and its bottom half."""
DAMPING_ONSET = 4
DAMPING_POWER = 0.35
"""An axis with r times the mean variance is scaled by ``(1 + onset * r) ** -power``."""


def damping(spread: Tensor, power: float) -> tuple[Tensor, Tensor]:
    """The leading axes of the ``(n, width)`` rows, and by what share of itself each is changed."""
    spread = in_float64(spread)
    # The n x n Gram matrix has the covariance's eigenvalues, in rising order.
    variances, mixtures = torch.linalg.eigh(spread @ spread.T)
    variances = variances.clamp(min=0).flip(0)
    axes = F.normalize(mixtures.flip(1)[:, :RANK].T @ spread, eps=1e-6)
    excess = DAMPING_ONSET * variances / (variances.mean() + 1e-9)
    return axes.float(), ((excess + 1)[:RANK] ** -power - 1).float()


class Damper(nn.Module):
    """Centres ``(n, width)`` vectors, and shrinks them along some axes, once it has those."""

    centre: Tensor
    axes: Tensor
    gains: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(RANK, width))
        self.register_buffer("gains", torch.zeros(RANK))

    def damp_along(self, spread: Tensor, centre: Tensor, power: float) -> None:
        """From now on, subtract ``centre`` and damp the axes along which ``spread`` varies most."""
        axes, gains = damping(spread, power)
        self.axes.zero_()[: len(gains)].copy_(axes)
        self.gains.zero_()[: len(gains)].copy_(gains)
        self.centre.copy_(centre)

    def damped(self, vectors: Tensor) -> Tensor:
        """``vectors``, centred and damped."""
        x = vectors - self.centre
        return x.addmm_(x @ self.axes.T * self.gains, self.axes)


class Readout(Damper):
    """Pools some feature maps, then damps the leading principal axes.

    A few directions, such as overall colour, otherwise decide every cosine. `fit` needs no labels.
    """

    @property
    def width(self) -> int:
        """The width of its output."""
        return len(self.centre)

    @staticmethod
    def pool(outputs: Sequence[Tensor]) -> Tensor:
        """Each output as a unit vector, side by side: ``(n, width)``.

        An ``(n, channels, h, w)`` map gives its root mean squares over `GRID`. ``(n, dim)``
        features are taken as they are.
        """
        vectors = []
        for output in outputs:
            values = output.float()
            if values.ndim == 4:
                values = F.adaptive_avg_pool2d(values.square(), GRID).sqrt()
            vectors.append(F.normalize(values.flatten(1)))
        return torch.cat(vectors, dim=1)

    def fit(self, pooled: Tensor) -> None:
        """Find the leading axes of an ``(n, width)`` sample from `pool`."""
        with autocast(pooled.device, "float32"):
            centre = pooled.mean(dim=0)
            self.damp_along(pooled - centre, centre, DAMPING_POWER)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        with autocast(self.centre.device, "float32"):
            return self.damped(self.pool(outputs))
