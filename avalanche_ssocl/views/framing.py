"""Turning images of any shape into the squares that a network takes."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.views.pixels import to_float

SMALL_IMAGE = 64
"""Images up to this many pixels a side get the CIFAR form of a network or recipe."""
_MID_GREY = 128
_MOST_GPU_REDUCTION = 64
"""CUDA's antialiasing runs out of shared memory when it reduces an image about 94 times."""


class Framing(NamedTuple):
    """Which part of an image fills the square.

    Attributes:
        part: ``"whole"`` squeezes the frame, ``"centre"`` takes its central square, and
            ``"border"`` pads it to a square with grey.
        crop: The share of that part's side that is kept, around its middle.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
    """

    part: str = "whole"
    crop: float = 1.0
    interpolation: str = "bilinear"

    def __str__(self) -> str:
        part = {"whole": "whole frame", "centre": "central square", "border": "padded frame"}
        return part[self.part] + ("" if self.crop == 1 else f" cropped to {self.crop:.1%}")


WHOLE = Framing("whole")
CENTRE = Framing("centre")
IMAGENET_CROP = Framing("centre", 224 / 256)


def as_framing(framing: Framing | str | None) -> Framing | None:
    """Read a ``framing=`` argument: ``"whole"``, ``"centre"``, a `Framing`, or ``None``."""
    if framing is None or isinstance(framing, Framing):
        return framing
    return Framing(one_of("framing", framing, ("whole", "centre")))


def resize(images: Tensor, shape: tuple[int, int], interpolation: str = "bilinear") -> Tensor:
    """Scale a ``(n, channels, H, W)`` batch with antialiasing. A GPU gives floats in [0, 1]."""
    if not images.is_cpu:
        if max(images.shape[2:]) > _MOST_GPU_REDUCTION * min(shape):
            return to_float(resize(images.cpu(), shape, interpolation).to(images.device))
        images = to_float(images)
    resized: Tensor = F.interpolate(images, shape, mode=interpolation, antialias=True)
    overshoots = interpolation == "bicubic" and resized.is_floating_point()
    return resized.clamp(0, 1) if overshoots else resized


def fit(images: Tensor, size: int, framing: Framing = WHOLE) -> Tensor:
    """A ``(n, channels, H, W)`` batch as squares of ``size``. Such squares are left alone."""
    height, width = images.shape[2:]
    if height == width == size:
        return images
    sides = {
        "whole": (height, width),
        "centre": (min(height, width),) * 2,
        "border": (max(height, width),) * 2,
    }[framing.part]
    rows, columns = (max(1, round(side * framing.crop)) for side in sides)
    top, left = (height - rows) // 2, (width - columns) // 2
    if top >= 0 and left >= 0:
        window = images[:, :, top : top + rows, left : left + columns]
    else:
        fill = _MID_GREY if framing.part == "border" else 0
        margins = (-left, columns + left - width, -top, rows + top - height)
        window = F.pad(images, margins, value=fill / 255 if images.is_floating_point() else fill)
    return resize(window, (size, size), framing.interpolation)
