"""A closed-form last layer that suits nearest-neighbour search."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast, in_float64

# These were tuned on images held out of the training sets of CIFAR-10, CIFAR-100 and GTSRB.
RANK = 256
"""The leading axes that are damped."""
GRID = 3
"""The last stage's input is pooled over so many rows and columns."""
MOST_FEATURES = 2048
"""The grid takes only as many channels as fit in this, beside the last stage's output."""
DAMPING_ONSET = 4
DAMPING_POWER = 0.35
"""An axis with r times the mean variance is scaled by ``(1 + onset * r) ** -power``."""
COMPANY = 5
"""An image is compared with the mean of so many stored images before it, and as many after."""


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


def _root_mean_squares(output: Tensor, grid: tuple[int, int]) -> Tensor:
    """An ``(n, channels, h, w)`` map as unit vectors. ``(n, dim)`` features are only scaled."""
    values = output.float()
    if values.ndim == 4:
        values = F.adaptive_avg_pool2d(values.square(), grid).sqrt()
    return F.normalize(values.flatten(1))


class Readout(Damper):
    """Pools the last two feature maps, then damps what differs between neighbours in the stream.

    A few directions, such as overall colour, otherwise decide every cosine. Those that change from
    one image to the next seldom tell classes apart. On a shuffled stream they are simply the
    leading principal axes. `fit` needs no labels.
    """

    @property
    def width(self) -> int:
        """The width of its output."""
        return len(self.centre)

    @staticmethod
    def pool(outputs: Sequence[Tensor]) -> Tensor:
        """``(n, width)``: the whole of the last output, beside a `GRID` of any before it."""
        *earlier, last = outputs
        vectors = [_root_mean_squares(last, (1, 1))]
        channels = (MOST_FEATURES - last.shape[1]) // GRID**2
        if earlier and channels > 0:
            vectors.append(_root_mean_squares(earlier[-1][:, :channels], (GRID, GRID)))
        return torch.cat(vectors, dim=1)

    @staticmethod
    def spread(centred: Tensor) -> Tensor:
        """The ``(n, width)`` rows whose leading axes are damped."""
        window = 2 * COMPANY + 1
        local_means = F.avg_pool1d(centred.T, window, 1, COMPANY, count_include_pad=False).T
        return centred - local_means

    def fit(self, pooled: Tensor) -> None:
        """Find the axes from an ``(n, width)`` sample from `pool`, in its order of arrival."""
        with autocast(pooled.device, "float32"):
            centre = pooled.mean(dim=0)
            self.damp_along(self.spread(pooled - centre), centre, DAMPING_POWER)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        with autocast(self.centre.device, "float32"):
            return self.damped(self.pool(outputs))


class HalvesReadout(Readout):
    """The form in 0.1.0's encoders: each map's top and bottom half, and the principal axes."""

    @staticmethod
    def pool(outputs: Sequence[Tensor]) -> Tensor:
        return torch.cat([_root_mean_squares(output, (2, 1)) for output in outputs], dim=1)

    @staticmethod
    def spread(centred: Tensor) -> Tensor:
        return centred
