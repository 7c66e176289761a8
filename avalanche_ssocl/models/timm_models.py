"""Pre-trained encoders from timm, at any size that they can take."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from avalanche_ssocl.models.backbones import made_fast
from avalanche_ssocl.models.encoder import Encoder
from avalanche_ssocl.models.preprocessing import timm_preprocessing
from avalanche_ssocl.runtime.checks import import_extra


def fit_to_size(model: Any, size: int) -> dict[str, int]:
    """Resample a timm transformer's position embedding for images of ``size`` pixels.

    It returns what ``encoder.json`` must note of that. Other networks need no change.
    """
    if not hasattr(model, "set_input_size"):
        return {}
    patch = model.patch_embed.patch_size[0]
    if size % patch:  # timm would drop the last pixels of each side.
        below = max(1, size // patch) * patch
        raise ValueError(
            f"the encoder cuts images into patches of {patch} px, so it cannot take {size} px:"
            f" use an image size such as {below} or {below + patch}"
        )
    model.set_input_size(img_size=(size, size))
    return {"input_size": size}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))


def nearest_name(hub_name: str, timm_names: list[str]) -> str | None:
    """The timm model that has all the words of a Hugging Face name, and the fewest others.

    >>> nearest_name("facebook/dinov2-small", ["vit_base_patch14_dinov2", "vit_small_dinov2"])
    'vit_small_dinov2'
    """
    publisher, _, name = hub_name.rpartition("/")
    wanted = _words(name)

    def distance(candidate: str) -> tuple[int, bool]:
        architecture, _, weights = candidate.partition(".")
        return len(_words(architecture) - wanted), publisher not in weights

    matching = [candidate for candidate in timm_names if wanted <= _words(candidate)]
    return min(matching, key=distance, default=None) if len(wanted) > 1 else None


def from_timm(source: str, size: int | None) -> Encoder:
    """The pre-trained model ``source``, made for ``size`` pixels or its own size."""
    name = source.removeprefix("timm/")
    missing = f"encoder {source!r} is not a folder, a file or a timm model"
    if "/" in name and (Path(name).parent.exists() or find_spec("timm") is None):
        raise FileNotFoundError(missing)
    timm = import_extra("timm", "timm")
    if "/" in name or not timm.is_model(name):
        near = nearest_name(name, timm.list_pretrained())
        raise FileNotFoundError(missing + (f": the nearest is timm/{near}" if near else ""))
    try:
        model: nn.Module = timm.create_model(name, pretrained=True, num_classes=0)
    except RuntimeError as error:
        raise ValueError(f"could not load {source}: {error}") from error
    own = timm_preprocessing(model)
    assert own is not None
    resized = fit_to_size(model, size) if size and size != own.size else {}
    first_size = resized.get("input_size", own.size)
    model = made_fast(model)
    encoder = Encoder(model, first_size, own.statistics, None, "", framing=own.framing)
    encoder.architecture = {"library": "timm", "name": name, **resized}
    return encoder
