"""The networks that can be named, saved and rebuilt."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from avalanche_ssocl.models.fastnet import FastNet
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.views.recipes import SMALL_IMAGE


class ResNet18(ResNet):
    """torchvision's ResNet-18 without its classifier: images to 512 features.

    Args:
        small_stem: Start with a 3x3 convolution and no max-pool, as is usual on CIFAR.
        zero_init_residual: Start each block's last batch-norm scale at zero.
    """

    def __init__(self, small_stem: bool = True, zero_init_residual: bool = False) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], 1, zero_init_residual)
        self.fc = nn.Identity()
        self.options = {"small_stem": small_stem}
        if small_stem:
            # As in Imai et al.'s code, this layer keeps PyTorch's default initialisation.
            self.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
            self.maxpool = nn.Identity()

    @classmethod
    def for_size(cls, size: int, **options: Any) -> "ResNet18":
        """The form that suits images of ``size`` pixels."""
        return cls(size <= SMALL_IMAGE, **options)


BACKBONES: dict[str, Any] = {"resnet18": ResNet18, "fastnet": FastNet}
NAMED: dict[str, Callable[[int], nn.Module]] = {
    "resnet18": ResNet18.for_size,
    "fastnet": FastNet.for_size,
    "fastnet-small": partial(FastNet.for_size, width=16),
}


def channels_last(network: nn.Module) -> nn.Module:
    """Give a network that we made the layout in which convolutions run fastest.

    A user's network is left as it is: this layout breaks ``view``, and on some processors it
    crashes the backward pass of very narrow convolutions.
    """
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def named_backbone(name: str, size: int, seed: int) -> nn.Module:
    """A new, untrained network for images of ``size`` pixels."""
    with seeded(seed, "model"):
        return channels_last(NAMED[one_of("backbone", name, NAMED)](size))
