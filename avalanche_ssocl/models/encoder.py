"""A backbone together with its preprocessing."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.features import Features, evaluating
from avalanche_ssocl.models.readout import Readout
from avalanche_ssocl.models.stages import pooled, run_checkpointed, stages
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.views.pixels import fit, to_float

Statistics = tuple[Sequence[float], Sequence[float]]

HALF: Statistics = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Encoder(nn.Module):
    """Raw images (uint8, or floats in [0, 1]) to ``(batch, dim)`` features.

    Args:
        backbone: Any model; see `Features` for where its features are read.
        size: Whole images are resized and centre-cropped to this many pixels a side.
        statistics: Each channel's mean, and its standard deviation.
        crop: The share of the short side that the centre crop keeps.
        feature_layer: Passed to `Features`.
        classes: Names of the classes that it was trained on.

    Attributes:
        dim: The width of the backbone's pooled output.
        readout: If set, whole images get this `Readout` of the last feature maps instead.
        pretrained: Whether it was loaded or pre-trained, so that adapting it should be gentle.
        checkpointing: Recompute activations in the backward pass, to save memory.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        size: int,
        statistics: Statistics = HALF,
        crop: float = 1.0,
        feature_layer: str | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        super().__init__()
        at_least(1, image_size=size)
        self.features = Features(backbone, feature_layer)
        self.size, self.statistics, self.crop, self.classes = size, statistics, crop, list(classes)
        self.architecture: dict[str, Any] | None = None
        self.checkpointing = self.pretrained = False
        self.readout: Readout | None = None
        device = next(backbone.parameters(), torch.empty(0)).device
        for name, values in zip(("mean", "std"), statistics, strict=True):
            tensor = torch.tensor(values, device=device).view(3, 1, 1)
            self.register_buffer(name, tensor, persistent=False)
        self.dim = self._find_layout()

    @property
    def backbone(self) -> nn.Module:
        """The network, without preprocessing."""
        return self.features.model

    def _find_layout(self) -> int:
        """Find the input that the backbone takes. Channels-last is faster, but breaks ``view``."""
        errors = []
        for self.grey in (False, True):
            for self.channels_last in (True, False):
                try:
                    self.backbone.to(memory_format=self._layout)  # type: ignore[call-overload]
                    return self.probe(self.size).shape[1]
                except RuntimeError as error:
                    errors.append(str(error).splitlines()[0])
        raise ValueError(f"the model cannot take {self.size} x {self.size} images: {errors[1]}")

    @property
    def _layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def test_pattern(self, size: int, count: int = 2) -> Tensor:
        """Fixed images in [0, 1], for looking at shapes without touching the random state."""
        ramp = torch.arange(count * 3 * size * size, device=self.mean.device)
        return (ramp * 0.618 % 1).view(count, 3, size, size)

    def probe(self, size: int) -> Tensor:
        """The features of the test pattern."""
        with evaluating(self):
            return self.encode(self.test_pattern(size))

    def accepts(self, size: int) -> bool:
        """Whether views of another size give features of the same width."""
        try:
            return self.probe(size).shape[1] == self.dim
        except (RuntimeError, AssertionError):
            return False

    def chain(self) -> list[nn.Module]:
        """The stages that lead to the features, or none if the backbone is not such a chain."""
        chain, depth = stages(self.backbone), 0
        with evaluating(self):
            x = self.normalise(self.test_pattern(self.size))
            expected = self.features(x)
            # The last match counts, since a block that starts at zero repeats the one before.
            for length, stage in enumerate(chain, start=1):
                x = stage(x)
                same = x.shape[:2] == expected.shape and pooled(x).allclose(expected, atol=1e-4)
                if same and not (depth and isinstance(stage, nn.AdaptiveAvgPool2d | nn.Flatten)):
                    depth = length
        return chain[:depth]

    def normalise(self, views: Tensor) -> Tensor:
        """Values in [0, 1] as the backbone takes them."""
        x = (views - self.mean).div_(self.std)
        x = x.mean(dim=1, keepdim=True) if self.grey else x
        return x.contiguous(memory_format=self._layout)

    def preprocess(self, images: Tensor) -> Tensor:
        """Whole raw images as the backbone takes them."""
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise ValueError(f"expected images as (batch, 3, H, W), got {tuple(images.shape)}")
        return self.normalise(to_float(fit(images.to(self.mean.device), self.size, self.crop)))

    def use_checkpointing(self) -> None:
        """Trade about a third more time for less memory."""
        self.checkpointing, self._depth = True, len(self.chain())

    def encode(self, views: Tensor) -> Tensor:
        """The features of views in [0, 1], at whatever size they have."""
        x = self.normalise(views)
        if self.checkpointing and torch.is_grad_enabled():
            return pooled(run_checkpointed(stages(self.backbone)[: self._depth], x))
        return self.features.forward(x)

    def forward(self, images: Tensor) -> Tensor:
        """The features of whole images."""
        if self.readout is not None:
            return self.readout.forward(self.feature_maps(images))
        return self.features.forward(self.preprocess(images))

    def add_readout(self) -> Readout:
        """Give whole images a `Readout`, which starts unfitted."""
        if not (chain := self.chain()):
            raise ValueError("a readout needs a ResNet or a Sequential that ends in a feature map")
        self._depth = len(chain)
        with evaluating(self):
            sample = Readout.pool(self.feature_maps(self.test_pattern(self.size)))
        self.readout = Readout(sample.shape[1]).to(sample.device)
        return self.readout

    def feature_maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What the readout reads: the last stage's input and output."""
        *earlier, last = stages(self.backbone)[: self._depth]
        x = self.preprocess(images)
        for stage in earlier:
            x = stage(x)
        return x, last(x)

    def frozen_copy(self) -> "Encoder":
        """An independent copy in eval mode, whose weights take no gradients."""
        return copy.deepcopy(self).eval().requires_grad_(False)
