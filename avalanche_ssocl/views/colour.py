"""Colour changes with one amount per image, on ``(n, 3, H, W)`` batches in [0, 1].

An amount has shape ``(n, 1, 1, 1)``, and zero changes nothing. The results are torchvision's.
"""

import torch
from torch import Tensor


def grey(images: Tensor) -> Tensor:
    """Luma, as ``(n, 1, H, W)``."""
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def blend(images: Tensor, scale: Tensor, from_mean: Tensor, from_luma: Tensor) -> Tensor:
    """Brightness, contrast and saturation: each moves an image away from a grey one.

    ``scale`` is one plus the amount, and that alone changes brightness. For contrast,
    ``from_mean`` is the amount, and the image moves away from its mean luma. For saturation,
    ``from_luma`` is, and each pixel moves away from its own luma.
    """
    mean = grey(images.mean(dim=(2, 3), keepdim=True)).mul_(from_mean)
    reference = torch.addcmul(mean, grey(images), from_luma)
    return (images * scale).sub_(reference).clamp_(0, 1)


def hue(images: Tensor, amount: Tensor) -> Tensor:
    """Turn the HSV hue by ``amount`` of a full circle."""
    red, green, blue = images.split(1, dim=1)
    high, low = green.maximum(blue), green.minimum(blue)
    value, least = red.maximum(high), red.minimum(low)
    chroma = value - least
    # Distance round the hexagon from red is 0 to 3 sixths, and green against blue gives the side.
    from_red = (high - red).add_(low - least).div_(chroma.clamp(min=1e-8)).add_(1)
    turns = from_red.copysign_(green - blue).div_(6).add_(amount)
    offset = turns - torch.arange(3, device=images.device).view(3, 1, 1) / 3
    fade = offset.sub_(offset.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return value - fade.mul_(chroma)


def solarise(images: Tensor) -> Tensor:
    """Invert values from 128 of 255 upwards."""
    return torch.where(images > 0.5, 1 - images, images)
