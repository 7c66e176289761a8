"""Crops and blurs as one small matrix per image and axis, so that a batch is two products."""

import math

import torch
from torch import Tensor

CROP_ATTEMPTS = 10
CROP_DRAWS = 2 * CROP_ATTEMPTS + 2


def between(bounds: tuple[float, float], uniform: Tensor) -> Tensor:
    """Stretch uniform numbers in [0, 1) over ``bounds``."""
    return bounds[0] + (bounds[1] - bounds[0]) * uniform


def crop_boxes(
    uniform: Tensor, shape: torch.Size, area: tuple[float, float], aspect: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Boxes distributed as torchvision's ``RandomResizedCrop``, from ``(n, CROP_DRAWS)`` numbers.

    Returns the ``(n, 2)`` corners and extents, as (row, column), within an image of ``shape``.
    """
    areas, aspects, position = uniform.split([CROP_ATTEMPTS, CROP_ATTEMPTS, 2], dim=1)
    limit = torch.tensor(shape, dtype=uniform.dtype)
    side = (between(area, areas) * limit.prod()).sqrt()
    stretch = (between((math.log(aspect[0]), math.log(aspect[1])), aspects) / 2).exp()
    extents = torch.stack([side / stretch, side * stretch], dim=2).round().clamp(min=1)
    fits, first = (extents <= limit).all(dim=2).max(dim=1)
    extent = torch.where(fits[:, None], extents[torch.arange(len(first)), first], limit)
    return (position * (limit - extent + 1)).floor().minimum(limit - extent), extent


def resize_matrices(
    start: Tensor, extent: Tensor, source: int, target: int, bicubic: bool = False
) -> Tensor:
    """``(n, target, source)`` matrices that crop one axis and resize it with antialiasing."""
    start, extent = start[:, None, None], extent[:, None, None]
    step = extent / target
    pixels = torch.arange(source, device=start.device) + 0.5 - start
    centres = (torch.arange(target, device=start.device)[:, None] + 0.5) * step
    distance = (pixels - centres).abs_().div_(step.clamp(min=1))
    if bicubic:
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
        weights = torch.where(distance < 1, near, far * (distance < 2))
    else:
        weights = distance.neg_().add_(1).clamp_(min=0)
    weights *= (pixels > 0) & (pixels < extent)
    return weights.div_(weights.sum(dim=2, keepdim=True))


def blur_matrices(sigma: Tensor, size: int) -> Tensor:
    """``(n, size, size)`` Gaussian blurs of one axis, renormalised at the borders."""
    pixels = torch.arange(size, device=sigma.device)
    exponent = -0.5 * ((pixels[:, None] - pixels) / sigma[:, None, None]) ** 2
    # Far tails would be subnormal numbers, which are very slow on CPUs.
    return exponent.masked_fill_(exponent < -20, -torch.inf).softmax(dim=2)


def transform(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply each image's two matrices to a ``(n, channels, H, W)`` batch."""
    wide = (images.flatten(1, 2) @ columns.mT).unflatten(1, images.shape[1:3])
    return rows[:, None] @ wide


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur each image of a square ``(n, channels, H, H)`` batch with its own ``sigma``."""
    matrices = blur_matrices(sigma, images.shape[-1])
    return transform(images, matrices, matrices)
