"""The readout of a pre-trained encoder: its own features, blended with a middle layer's.

The last layer knows the classes that it was trained on, and little of images far from those. A
middle layer still has their shapes.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.models.readout import Damper
from avalanche_ssocl.models.stages import channels_first
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit

# These were tuned with a ResNet-18 and DINOv2-small, on images held out of the training sets of
# GTSRB, MiniPlaces, Imagenette, COIL-100 and CIFAR-100.
GRID = 3
"""The middle layer is averaged over so many rows and columns."""
DAMPING_POWER = 0.5
MOST_SHARE = 0.85
STRANGENESS_POWER = 1.5
"""The middle layer's share of each cosine is ``MOST_SHARE * strangeness ** power``."""


def as_map(output: Tensor) -> Tensor:
    """``(n, channels, side, side)``, from that, from channels last, or from a ViT's tokens."""
    if output.ndim == 3:
        side = math.isqrt(output.shape[1])  # Any class token and registers come before the patches.
        output = output[:, -side * side :].unflatten(1, (side, side))
        return output.movedim(3, 1)
    return channels_first(output)


def _mean_cosine(vectors: Tensor) -> Tensor:
    """Between two of ``(n, dim)`` unit vectors."""
    return 1 - vectors.var(dim=0).sum()


class Blend(Damper):
    """Features beside the damped grid of ``layer``. Until it is fitted, the grid has no share.

    Args:
        layer: The name of the middle layer.
        dim: The width of the encoder's own features.
        grid_width: That of the layer's grid.
    """

    share: Tensor

    def __init__(self, layer: str, dim: int, grid_width: int) -> None:
        super().__init__(grid_width)
        self.layer = layer
        self.dim = dim
        self.register_buffer("share", torch.zeros(()))

    @property
    def width(self) -> int:
        """The width of its output."""
        return self.dim + len(self.centre)

    @staticmethod
    def pool(outputs: Sequence[Tensor]) -> Tensor:
        """The features and the middle layer's grid, each as a unit vector, side by side."""
        features, middle = outputs
        grid = F.adaptive_avg_pool2d(as_map(middle).float(), GRID)
        return torch.cat([unit(features), unit(grid.flatten(1))], dim=1)

    def fit(self, pooled: Tensor, foreign: Tensor) -> None:
        """Choose the share and the damping, with no labels.

        An encoder gives alike features to images that are strange to it. How alike depends on the
        encoder and the image size, so it is measured against images that are strange to any.

        What differs between images that arrive near each other, such as the lighting, seldom tells
        classes apart, so that is what is damped. On a shuffled stream it is the whole spread.

        Args:
            pooled: From `pool`, for a sample of the stream in its order of arrival.
            foreign: Likewise, for images unlike any photograph.
        """
        with autocast(pooled.device, "float32"):
            features, grids = pooled[:, : self.dim], pooled[:, self.dim :]
            at_worst = _mean_cosine(foreign[:, : self.dim]).clamp(min=1e-6)
            strangeness = (_mean_cosine(features) / at_worst).clamp(0, 1)
            self.share.copy_(MOST_SHARE * strangeness**STRANGENESS_POWER)
            self.damp_along(grids.diff(dim=0), grids.mean(dim=0), DAMPING_POWER)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        with autocast(self.centre.device, "float32"):
            pooled = self.pool(outputs)
            features, grid = pooled[:, : self.dim], unit(self.damped(pooled[:, self.dim :]))
            return torch.cat([(1 - self.share).sqrt() * features, self.share.sqrt() * grid], dim=1)
