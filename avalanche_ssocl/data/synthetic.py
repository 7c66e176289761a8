"""A small synthetic dataset, rendered on the spot."""

import hashlib
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.data.content import as_key
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.images import ArraySource, ImageSet
from avalanche_ssocl.runtime.seeding import seeded

SHAPES = ["disc", "ring", "square", "triangle", "cross", "star", "stripes", "dots", "grid", "moon"]


def _signed_distance(shape: str, u: Tensor, v: Tensor) -> Tensor:
    """Roughly the distance to the shape's outline, negative inside, within the unit disc."""
    radius, angle, box = u.hypot(v), v.atan2(u), u.abs().maximum(v.abs()) - 0.8
    across, along = (u * 11).cos(), (v * 11).cos()
    return {
        "disc": lambda: radius - 0.9,
        "ring": lambda: (radius - 0.75).abs() - 0.15,
        "square": lambda: (box + 0.1).abs() - 0.1,
        "triangle": lambda: (0.87 * u.abs() - 0.5 * v).maximum(v) - 0.5,
        "cross": lambda: (u.abs().minimum(v.abs()) - 0.18).maximum(radius - 1),
        "star": lambda: (radius - 0.68 - 0.32 * (7 * angle).cos()) / 2,
        "stripes": lambda: (across / 11).maximum(box),
        "dots": lambda: ((0.7 - across - along) / 11).maximum(box),
        "grid": lambda: ((across.minimum(along) + 0.5) / 11).maximum(box),
        "moon": lambda: (radius - 0.95).maximum(0.8 - (u - 0.5).hypot(v)),
    }[shape]()


def _render(shape: str, count: int, size: int) -> Tensor:
    def uniform(low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(count, channels, 1, 1).uniform_(low, high)

    axis = torch.linspace(-1, 1, size)
    x, y = axis - uniform(-0.25, 0.25), axis[:, None] - uniform(-0.25, 0.25)
    turn, scale = uniform(0, 2 * math.pi), uniform(0.55, 0.85)
    u, v = (x * turn.cos() + y * turn.sin()) / scale, (y * turn.cos() - x * turn.sin()) / scale
    cover = (0.5 - _signed_distance(shape, u, v) * scale * size / 2).clamp(0, 1)
    enlarge = F.interpolate(torch.eye(4)[None, None], (size, 4), mode="bicubic")[0, 0]
    clouds = enlarge @ torch.randn(count, 3, 4, 4) @ enlarge.T  # Faster than resizing each image.
    background, colour = uniform(0, 0.5, 3) + 0.08 * clouds, uniform(0.35, 1, 3)
    image = background.lerp(colour, cover) + 0.02 * torch.randn(count, 3, size, size)
    return (image.clamp(0, 1) * 255).round().to(torch.uint8)


def _render_split(split: str, count: int, size: int) -> Tensor:
    """``count`` images of each shape in turn, the same at every call."""
    with seeded("synthetic", split):
        return torch.cat([_render(shape, count, size) for shape in SHAPES])


class _Rendered(ArraySource):
    """Images that are known by their recipe, since processors round their pixels differently."""

    def __init__(self, split: str, count: int, size: int) -> None:
        labels = torch.arange(len(SHAPES)).repeat_interleave(count)
        super().__init__(_render_split(split, count, size), labels)
        self.recipe = f"{split} {count}"

    def keys(self, rows: Tensor) -> Tensor:
        return rows + as_key(hashlib.sha256(self.recipe.encode()).digest())


def synthetic_data(per_class: int = 1000, test_per_class: int = 200, size: int = 32) -> ImageData:
    """Ten shapes that vary in position, angle, size, colour and background."""
    train = ImageSet(_Rendered("train", per_class, size))
    test = ImageSet(_Rendered("test", test_per_class, size))
    return ImageData("synthetic", train, test, SHAPES, independent=True)
