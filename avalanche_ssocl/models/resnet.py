"""ResNet-18 (He et al. 2016), in the forms that the papers use.

It has the names, outputs and seeded weights of torchvision's, which takes as long to import as
torch itself.
"""

from typing import Any

from torch import Tensor, nn

from avalanche_ssocl.views.framing import SMALL_IMAGE


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut. A block that widens also halves the side."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = None
        if stride > 1:
            narrow = nn.Conv2d(before, after, 1, stride, bias=False)
            self.downsample = nn.Sequential(narrow, nn.BatchNorm2d(after))

    def forward(self, x: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        change += x if self.downsample is None else self.downsample(x)
        output: Tensor = self.relu(change)
        return output


def _stage(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(ResidualBlock(before, after), ResidualBlock(after, after))


class ResNet18(nn.Module):
    """``(batch, 3, H, W)`` images to 512 features, with no classifier.

    Args:
        small_stem: Start with a 3x3 convolution and no max-pool, as is usual on CIFAR.
        zero_init_residual: Start each block's last batch-norm scale at zero.
    """

    def __init__(self, small_stem: bool = True, zero_init_residual: bool = False) -> None:
        super().__init__()
        self.options = {"small_stem": small_stem}
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.Identity() if small_stem else nn.MaxPool2d(3, 2, padding=1)
        self.layer1 = _stage(64, 64)
        self.layer2 = _stage(64, 128)
        self.layer3 = _stage(128, 256)
        self.layer4 = _stage(256, 512)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Identity()
        nn.Linear(512, 1)  # torchvision draws a classifier's random numbers here.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(layer, ResidualBlock) and zero_init_residual:
                nn.init.zeros_(layer.bn2.weight)
        if small_stem:  # As in Imai et al.'s code, it keeps PyTorch's default initialisation.
            self.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)

    @classmethod
    def for_size(cls, size: int, **options: Any) -> "ResNet18":
        """The form that suits images of ``size`` pixels."""
        return cls(size <= SMALL_IMAGE, **options)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        features: Tensor = self.fc(self.avgpool(x).flatten(1))
        return features
