"""The networks that can be named, saved and rebuilt."""

import torch
from torch import nn

from avalanche_ssocl.models.convolution import use_fast_convolutions
from avalanche_ssocl.models.fastnet import FastNet
from avalanche_ssocl.models.resnet import ResNet18
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.choices import BACKBONES
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.views.framing import SMALL_IMAGE

_FASTNET_WIDTHS = {"fastnet": 48, "fastnet-small": 16}


def made_fast(network: nn.Module) -> nn.Module:
    """Give a network that we made the fastest layout, channels last, and `FastConv2d`.

    A user's network is left as it is: this layout breaks ``view``, and on some processors it
    crashes the backward pass of very narrow convolutions.
    """
    use_fast_convolutions(network)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def named_backbone(
    name: str,
    size: int,
    seed: int,
    small_stem: bool | None = None,
    zero_init_residual: bool = False,
) -> nn.Module:
    """A new, untrained network for images of ``size`` pixels.

    The last two arguments are `ResNet18`'s. By default the stem suits the size.
    """
    small_stem = size <= SMALL_IMAGE if small_stem is None else small_stem
    with seeded(seed, "model"):
        if one_of("backbone", name, BACKBONES) == "resnet18":
            return made_fast(ResNet18(small_stem, zero_init_residual))
        return made_fast(FastNet.for_size(size, _FASTNET_WIDTHS[name]))
