"""How a network wants its pixels."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from avalanche_ssocl.models.features import unwrapped
from avalanche_ssocl.views.framing import Framing

Statistics = tuple[Sequence[float], Sequence[float]]
"""Each channel's mean, and its standard deviation."""

HALF: Statistics = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

STATISTICS = {"half": HALF, "imagenet": IMAGENET}

_PARTS = {"center": "centre", "squash": "whole", "border": "border"}
"""Our names for timm's crop modes."""


class Preprocessing(NamedTuple):
    """What a network was trained with."""

    statistics: Statistics
    framing: Framing
    size: int


def timm_preprocessing(model: nn.Module) -> Preprocessing | None:
    """The settings that a timm model carries, or ``None`` for any other model."""
    about = getattr(unwrapped(model), "pretrained_cfg", None)
    if not isinstance(about, dict) or "mean" not in about:
        return None
    framing = Framing(
        _PARTS[about.get("crop_mode") or "center"],
        about.get("crop_pct") or 0.875,
        "bilinear" if about.get("interpolation") == "bilinear" else "bicubic",
    )
    mean, std = (list(about[name]) * (3 // len(about[name])) for name in ("mean", "std"))
    return Preprocessing((mean, std), framing, about["input_size"][-1])


def _is_trained(model: nn.Module) -> bool:
    """A new network's normalisation scales are constant. Without any, so are its biases."""
    vectors = {name: p for name, p in model.named_parameters() if p.ndim == 1 and len(p) > 1}
    scales = [p for name, p in vectors.items() if name.endswith("weight")]
    return any(bool((p != p[0]).any()) for p in scales or vectors.values())


def pretrained_preprocessing(model: nn.Module) -> Preprocessing | None:
    """`timm_preprocessing`, if the model has weights that depend on it.

    timm attaches the settings whether or not it loads the weights, and does not record which.
    """
    settings = timm_preprocessing(model)
    return settings if settings is not None and _is_trained(model) else None
