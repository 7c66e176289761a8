"""A backbone together with its preprocessing."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.blend import Blend
from avalanche_ssocl.models.features import Features, evaluating, unwrapped
from avalanche_ssocl.models.preprocessing import (
    HALF,
    Preprocessing,
    Statistics,
    pretrained_preprocessing,
)
from avalanche_ssocl.models.readout import Readout
from avalanche_ssocl.models.stages import pooled, run_checkpointed, stages
from avalanche_ssocl.models.taps import Tap, middle_layer
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most
from avalanche_ssocl.runtime.device import send
from avalanche_ssocl.views.framing import WHOLE, Framing, as_framing, fit
from avalanche_ssocl.views.pixels import to_float, unit_range

_REFUSALS = (RuntimeError, AssertionError, ValueError, IndexError)
"""How torch, timm and transformers say that an input has the wrong shape."""


def _is_channels_last(model: nn.Module) -> bool:
    """Whether the filters have been laid out so. Some shapes are the same in both layouts."""
    filters = [p for p in model.parameters() if p.ndim == 4 and not p.is_contiguous()]
    return bool(filters) and filters[0].is_contiguous(memory_format=torch.channels_last)


def _update_readout(encoder: "Encoder", *details: Any) -> None:
    encoder.update_readout()


class Encoder(nn.Module):
    """Raw images (uint8, or floats in [0, 1]) to ``(batch, dim)`` features.

    A pre-trained timm backbone brings its own ``statistics`` and ``framing``.

    Args:
        backbone: Any model; see `Features` for where its features are read. It keeps its memory
            layout, and gets its input in that layout.
        size: Whole images are scaled to squares of this many pixels a side.
        statistics: Each channel's mean, and its standard deviation. By default 0.5 for both.
        crop: Cut out the central square, and keep this share of its side.
        feature_layer: Passed to `Features`.
        classes: Names of the classes that it was trained on.
        framing: In place of ``crop``: ``"whole"``, which is the default, or ``"centre"``.

    Attributes:
        dim: The width of the backbone's pooled output.
        trained_views: How many views it has encoded for a backward pass.
        readout: If set, whole images get this `Readout` or `Blend` instead.
        pretrained: Whether adapting it should be gentle. A loaded one is, unless `from_stream`.
        from_stream: Whether it has been learning online at the full rate, and can go on so.
        checkpointing: Recompute activations in the backward pass, to save memory.
        labelled_images: The hashes of the images whose labels it was trained on.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        size: int,
        statistics: Statistics | None = None,
        crop: float | None = None,
        feature_layer: str | Tap | None = None,
        classes: Sequence[str] = (),
        framing: Framing | str | None = None,
    ) -> None:
        super().__init__()
        at_least(1, image_size=size)
        at_most(LIMITS["image_size"], image_size=size)
        own = pretrained_preprocessing(backbone)
        framing = as_framing(framing) if crop is None else Framing("centre", crop)
        self.framing: Framing = framing or (own.framing if own else WHOLE)
        self.statistics: Statistics = statistics or (own.statistics if own else HALF)
        self.features = Features(backbone, feature_layer)
        self.size, self.classes = size, list(classes)
        self.architecture: dict[str, Any] | None = None
        self.checkpointing = False
        self.pretrained = own is not None
        self.labelled_images = torch.empty(0, dtype=torch.long)
        self.from_stream = False
        self.readout: Readout | Blend | None = None
        self.trained_views = 0
        self._depth = 0
        """How many stages lead to the features, once checkpointing or a readout needs to know."""
        self._pending_fit: Callable[[], None] | None = None
        device = next(backbone.parameters(), torch.empty(0)).device
        for name, values in zip(("mean", "std"), self.statistics, strict=True):
            tensor = torch.tensor(values, device=device).view(3, 1, 1)
            self.register_buffer(name, tensor, persistent=False)
        self.channels_last = _is_channels_last(backbone)
        self.grey = False
        self.dim = self._find_width()
        self.register_state_dict_pre_hook(_update_readout)

    @property
    def backbone(self) -> nn.Module:
        """The network, without preprocessing."""
        return self.features.model

    @property
    def width(self) -> int:
        """The width of a whole image's features, which a readout changes."""
        return self.dim if self.readout is None else self.readout.width

    @property
    def crop(self) -> float:
        """The share of the side that `framing` keeps. Setting it cuts the central square."""
        return self.framing.crop

    @crop.setter
    def crop(self, share: float) -> None:
        self.framing = self.framing._replace(part="centre", crop=share)

    def _find_width(self) -> int:
        """Try colour images, then grey ones."""
        errors = []
        for grey in (False, True):
            self.grey = grey
            try:
                return self._test_features(self.size).shape[1]
            except _REFUSALS as error:
                if "feature_layer" in str(error):
                    raise
                errors.append(str(error).partition("\n")[0])
        filters = [p for p in self.backbone.parameters() if p.ndim == 4]
        takes_grey = bool(filters) and filters[0].shape[1] == 1
        raise ValueError(
            f"the model cannot take {self.size} x {self.size} images: pass the size that it needs"
            f" as image_size= ({errors[takes_grey]})"
        )

    def test_pattern(self, size: int, count: int = 2) -> Tensor:
        """Fixed images in [0, 1], for looking at shapes without touching the random state."""
        ramp = torch.arange(count * 3 * size * size, device=self.mean.device)
        return (ramp * 0.618 % 1).view(count, 3, size, size)

    def _test_features(self, size: int) -> Tensor:
        """The features of the test pattern."""
        with evaluating(self):
            return self.encode(self.test_pattern(size))

    def accepts(self, size: int) -> bool:
        """Whether views of another size give features of the same width."""
        try:
            return self._test_features(size).shape[1] == self.dim
        except _REFUSALS:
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
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return x.contiguous(memory_format=layout)

    def preprocess(self, images: Tensor) -> Tensor:
        """Whole raw images as the backbone takes them."""
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise ValueError(f"expected images as (batch, 3, H, W), got {tuple(images.shape)}")
        images = send(unit_range(images), self.mean.device)
        return self.normalise(to_float(fit(images, self.size, self.framing)))

    def use_checkpointing(self) -> None:
        """Trade about a third more time for less memory."""
        self.checkpointing = True
        self._depth = len(self.chain())

    def encode(self, views: Tensor) -> Tensor:
        """The features of views in [0, 1], at whatever size they have."""
        x = self.normalise(views)
        if self.checkpointing and torch.is_grad_enabled():
            features = pooled(run_checkpointed(stages(self.backbone)[: self._depth], x))
        else:
            features = self.features.forward(x)
        if features.requires_grad:
            self.trained_views += len(views)
        return features

    def forward(self, images: Tensor) -> Tensor:
        """The features of whole images."""
        if self.readout is not None:
            self.update_readout()
            return self.readout.forward(self.feature_maps(images))
        return self.features.forward(self.preprocess(images))

    def add_readout(self, form: type[Readout] = Readout) -> Readout:
        """Give whole images a `Readout`, which starts unfitted."""
        self._depth = len(self.chain())
        with evaluating(self):
            sample = form.pool(self.feature_maps(self.test_pattern(self.size)))
        self.readout = form(sample.shape[1]).to(sample.device)
        return self.readout

    def middle_layer(self) -> str | None:
        """The layer that a `Blend` would read, if the backbone has one."""
        with evaluating(self):
            x = self.normalise(self.test_pattern(self.size))
            return middle_layer(unwrapped(self.backbone), x)

    def add_blend(self, layer: str) -> Blend:
        """Give whole images a `Blend` with ``layer``, which starts with no share."""
        with evaluating(self):
            x = self.normalise(self.test_pattern(self.size))
            sample = Blend.pool(self.features.with_layer(x, layer))
        self.readout = Blend(layer, self.dim, sample.shape[1] - self.dim).to(sample.device)
        return self.readout

    def feature_maps(self, images: Tensor) -> tuple[Tensor, ...]:
        """What the readout reads. For a `Readout`, that is the last stage's input and output."""
        x = self.preprocess(images)
        if isinstance(self.readout, Blend):
            return self.features.with_layer(x, self.readout.layer)
        if not self._depth:
            return (self.features.forward(x),)
        *earlier, last = stages(self.backbone)[: self._depth]
        for stage in earlier:
            x = stage(x)
        return x, last(x)

    def outdate_readout(self, fit: Callable[[], None]) -> None:
        """Have ``fit`` called before the readout is next used or saved.

        Fitting after every update would cost more than the training.
        """
        self._pending_fit = fit

    def update_readout(self) -> None:
        """Fit the readout now, if training has outdated it."""
        if self._pending_fit is not None:
            self._pending_fit()
            self._pending_fit = None

    def __getstate__(self) -> dict[str, Any]:
        self.update_readout()  # So that a copy does not refer to the learner.
        state: dict[str, Any] = super().__getstate__()
        return state

    def twin(self) -> "Encoder":
        """An encoder on the same weights, whose settings and readout can be changed alone."""
        twin = copy.copy(self)
        twin._modules = dict(twin._modules)  # A shallow copy shares the table of children.
        return twin

    def for_training(self, size: int, framing: Framing, same_weights: bool = False) -> "Encoder":
        """An encoder with those settings and no readout, which training would outdate.

        This one keeps its own settings. So that its readout stays right, it also keeps its
        weights, unless the caller's optimiser needs the ``same_weights``.
        """
        trainee = self.twin() if same_weights or self.readout is None else copy.deepcopy(self)
        trainee.size = size
        trainee.framing = framing
        trainee.readout = None
        return trainee

    def frozen_copy(self) -> "Encoder":
        """An independent copy in eval mode, whose weights take no gradients."""
        return copy.deepcopy(self).eval().requires_grad_(False)


def own_preprocessing(model: nn.Module | None) -> Preprocessing | None:
    """What an `Encoder` or a pre-trained timm module was trained with. Others do not say."""
    if isinstance(model, Encoder):
        return Preprocessing(model.statistics, model.framing, model.size)
    return None if model is None else pretrained_preprocessing(model)
