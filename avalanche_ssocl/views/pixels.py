"""From whatever a dataset yields to raw uint8 colour images."""

from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from avalanche_ssocl.views.depth import WhiteLevel

_ROUNDING = 0.002
"""How far a float image may stray outside [0, 1]: half of an 8-bit level."""


def pil_pixels(image: Image.Image) -> np.ndarray:
    """A PIL image turned upright, as ``(H, W, 3)`` uint8, or ``(H, W)`` if it is deep grey."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Otherwise it would only copy.
        image = ImageOps.exif_transpose(image)
    if image.mode == "RGB" or image.mode.startswith(("I", "F")):
        return np.array(image)
    if "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns if a palette goes straight to RGB.
    return np.array(image.convert("RGB"))


def deep_pixels(image: Any) -> np.ndarray | None:
    """The values of an image that needs a `WhiteLevel`: uint16, or PIL's modes I and F."""
    if isinstance(image, Image.Image):
        return pil_pixels(image) if image.mode.startswith(("I", "F")) else None
    if isinstance(image, Tensor):
        return image.cpu().numpy() if image.dtype == torch.uint16 else None
    is_deep = isinstance(image, np.ndarray) and image.dtype.kind == "u" and image.itemsize > 1
    return image if is_deep else None


def image_tensor(image: Any, white: WhiteLevel | None = None) -> Tensor:
    """One PIL image, array or tensor as ``(channels, H, W)``. Deep images become uint8."""
    if (deep := deep_pixels(image)) is not None:
        has_alpha = deep.ndim == 3 and deep.shape[2] == 4 and len(deep) > 4
        image = (white or WhiteLevel()).eight_bit(deep[..., :3] if has_alpha else deep)
    elif isinstance(image, Image.Image):
        image = pil_pixels(image)
    if isinstance(image, np.ndarray):
        image = torch.from_numpy(np.array(image, order="C"))
    if not isinstance(image, Tensor):
        raise ValueError(f"expected a PIL image, array or tensor, got {type(image).__name__}")
    pixels: Tensor = image[None] if image.ndim == 2 else image
    if pixels.ndim == 3 and len(pixels) not in (1, 3, 4):
        pixels = pixels.permute(2, 0, 1)
    if pixels.ndim != 3 or len(pixels) not in (1, 3, 4) or not pixels.numel():
        raise ValueError(f"expected an image with 1, 3 or 4 channels, got {tuple(image.shape)}")
    return pixels


def unit_range(images: Tensor) -> Tensor:
    """Raw images as uint8, or as floats in [0, 1]. Values that are neither are refused."""
    if (deep := deep_pixels(images)) is not None:
        return torch.from_numpy(WhiteLevel().eight_bit(deep)).to(images.device)
    if images.dtype == torch.uint8 or not images.numel():
        return images
    low, high = (float(value) for value in images.detach().aminmax())
    white = 1 if images.is_floating_point() else 255
    if np.isnan(low + high):
        raise ValueError("the images contain NaN or infinite values")
    if low < -_ROUNDING or high > white + _ROUNDING:
        raise ValueError(
            f"pixel values run from {low:.3g} to {high:.3g}, so the images look normalised or"
            " rescaled in a way that cannot be undone: give uint8, or floats in [0, 1]"
        )
    return images.float() if images.is_floating_point() else images.to(torch.uint8)


def to_uint8(images: Tensor) -> Tensor:
    """A grey, colour or RGBA batch as ``(n, 3, H, W)`` uint8. Floats must lie in [0, 1]."""
    if images.ndim != 4 or images.shape[1] not in (1, 3, 4):
        raise ValueError(f"expected images as (batch, 3, H, W), got {tuple(images.shape)}")
    images = unit_range(images[:, :3])
    if images.is_floating_point():
        images = (images * 255).round_().clamp_(0, 255).to(torch.uint8)
    return images.expand(-1, 3, -1, -1)


def to_float(images: Tensor) -> Tensor:
    """uint8 as floats in [0, 1]. Anything else is returned as it is."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images
