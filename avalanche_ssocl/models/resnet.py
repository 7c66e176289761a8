"""ResNet-18, in the forms that the papers use."""

from typing import Any

from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from avalanche_ssocl.views.framing import SMALL_IMAGE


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
