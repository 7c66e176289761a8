"""Backbones, and encoders that carry their preprocessing."""

from typing import TYPE_CHECKING, Any

from avalanche_ssocl.models.encoder import Encoder
from avalanche_ssocl.models.fastnet import FastNet
from avalanche_ssocl.models.features import Features
from avalanche_ssocl.models.storage import load_encoder, save_encoder

if TYPE_CHECKING:
    from avalanche_ssocl.models.resnet import ResNet18

__all__ = ["Encoder", "FastNet", "Features", "ResNet18", "load_encoder", "save_encoder"]


def __getattr__(name: str) -> Any:
    """`ResNet18` is imported on first use, since torchvision takes a second."""
    if name != "ResNet18":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from avalanche_ssocl.models.resnet import ResNet18

    return ResNet18
