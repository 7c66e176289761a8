"""From whatever a dataset yields to raw uint8 colour images."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms
from torchvision.transforms import v2


@contextmanager
def without_normalisation() -> Iterator[None]:
    """Make torchvision's ``Normalize`` pass its input on, in this thread, wherever it is nested."""
    thread = threading.get_ident()

    def bypass(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        normalises = isinstance(module, transforms.Normalize | v2.Normalize)
        if normalises and threading.get_ident() == thread:
            return inputs[0] if len(inputs) == 1 else inputs
        return None

    with nn.modules.module.register_module_forward_hook(bypass):
        yield


def image_tensor(image: Any) -> Tensor:
    """One PIL image, array or tensor as ``(channels, H, W)``, with its values unchanged."""
    if isinstance(image, Image.Image):
        image = np.asarray(image if image.mode.startswith("I;16") else image.convert("RGB"))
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


def to_uint8(images: Tensor) -> Tensor:
    """A grey, colour or RGBA batch as ``(n, 3, H, W)`` uint8. Floats must lie in [0, 1]."""
    if images.ndim != 4 or images.shape[1] not in (1, 3, 4):
        raise ValueError(f"expected images as (batch, 3, H, W), got {tuple(images.shape)}")
    if images.dtype == torch.uint16:
        images = images.float() / 65535
    if images.dtype != torch.uint8:
        low, high = (float(value) for value in images.aminmax())
        white = 1 if images.is_floating_point() else 255
        if np.isnan(low + high):
            raise ValueError("the images contain NaN or infinite values")
        if low < -0.002 or high > white + 0.002:
            raise ValueError(
                f"pixel values run from {low:.3g} to {high:.3g}, so the images look normalised or"
                " rescaled in a way that cannot be undone: give uint8, or floats in [0, 1]"
            )
        images = (images.float() * (255 / white)).round_().clamp_(0, 255).to(torch.uint8)
    return images[:, :3].expand(-1, 3, -1, -1)


def to_float(images: Tensor) -> Tensor:
    """uint8 as floats in [0, 1]. Anything else is returned as it is."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images


def fit(images: Tensor, size: int, crop: float = 1.0) -> Tensor:
    """Resize the short side to ``size / crop`` and cut out the central square of ``size``.

    Images that already have that size are left alone.
    """
    if images.shape[2:] == (size, size):
        return images
    side = max(1, round(min(images.shape[2:]) * crop))
    top, left = ((length - side) // 2 for length in images.shape[2:])
    square = images[:, :, top : top + side, left : left + side]
    if square.is_cuda:
        square = to_float(square)
    return F.interpolate(square, size, mode="bilinear", antialias=True)
