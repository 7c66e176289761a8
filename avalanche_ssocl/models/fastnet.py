"""A small network that learns quickly from few updates."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.views.framing import SMALL_IMAGE

_PATCH_VARIANCES = (2.5, 0.05, 0.05, 0.004, 0.2, 0, 0, 0, 0.03, 0, 0, 0)
"""Rough values for photographs in [-1, 1]: luma, then two chroma axes. Each has four patterns:
flat, two edges and a corner."""
_NOISE_VARIANCE = 0.008
"""Added to each, so that faint patterns are not amplified without bound."""


def _cosine_basis(size: int) -> Tensor:
    """The orthonormal DCT-II, one frequency a row."""
    steps = torch.arange(size, dtype=torch.float32)
    return F.normalize(torch.cos((steps + 0.5) * steps[:, None] * math.pi / size), dim=1)


class WhiteningStem(nn.Module):
    """Fixed filters that roughly whiten the 2x2 patches of natural images, with both signs.

    Such patches have cosines in space and colour as their principal axes, so nothing is fitted to
    the stream, and a poor first batch does no harm.
    """

    width = 24
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        space, colour = _cosine_basis(2), _cosine_basis(3)
        filters = torch.einsum("ac,uy,vx->auvcyx", colour, space, space).reshape(12, 3, 2, 2)
        variance = torch.tensor(_PATCH_VARIANCES) + _NOISE_VARIANCE
        filters = filters / variance.sqrt().view(12, 1, 1, 1)
        self.register_buffer("filters", torch.cat([filters, -filters]))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.filters, padding=1).relu_()


class DetailStem(WhiteningStem):
    """Halves the side by keeping each filter's strongest response in every 2x2 square.

    Fine texture survives that, where averaging the pixels first would remove it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("detail", torch.tensor(1))  # It marks weights learned this way.

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.conv2d(x, self.filters, padding=1), 2).relu()


class Block(nn.Module):
    """A 3x3 convolution that starts near the identity, then pooling, batch norm and ReLU."""

    def __init__(self, before: int, after: int, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(after)
        self.pool, self.residual = pool, before == after and not pool
        with torch.no_grad():
            self.conv.weight.mul_(0.5)[:, :, 1, 1].diagonal().add_(0.5)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(x)
        y = self.norm(F.max_pool2d(y, 2) if self.pool else y).relu_()
        return x + y if self.residual else y


class FastNet(nn.Sequential):
    """Five convolutions and a global average: images of 8 px or more to ``8 * width`` features.

    Args:
        width: Scales every layer.
        stride: Average the input over squares of this side first.
        detail: Then halve the side again, with a `DetailStem`.
    """

    def __init__(self, width: int = 48, stride: int = 1, detail: bool = False) -> None:
        super().__init__(
            nn.AvgPool2d(stride) if stride > 1 else nn.Identity(),
            DetailStem() if detail else WhiteningStem(),
            Block(WhiteningStem.width, 2 * width, pool=True),
            Block(2 * width, 2 * width),
            Block(2 * width, 4 * width, pool=True),
            Block(4 * width, 4 * width),
            nn.MaxPool2d(2, ceil_mode=True),
            Block(4 * width, 8 * width),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.options = {"width": width, "stride": stride, "detail": detail}

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """Take the form that the weights were learned in. 0.1.0's saw only averaged pixels."""
        were_averaged = f"{prefix}1.filters" in state_dict and f"{prefix}1.detail" not in state_dict
        if were_averaged and isinstance(self[1], DetailStem):
            stride = 2 * self.options["stride"]
            self[0], self[1] = nn.AvgPool2d(stride), WhiteningStem().to(self[1].filters)
            self.options |= {"stride": stride, "detail": False}
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __getitem__(self, index: Any) -> Any:
        """A layer, or some as a ``Sequential``. torch's own slicing would call our constructor."""
        return nn.Sequential(*self)[index]

    @classmethod
    def for_size(cls, size: int, width: int = 48) -> "FastNet":
        """The form that brings images of ``size`` pixels down to about 64."""
        shrinkage = max(1, round(size / SMALL_IMAGE))
        if shrinkage % 2:
            return cls(width, stride=shrinkage)
        return cls(width, stride=shrinkage // 2, detail=True)
