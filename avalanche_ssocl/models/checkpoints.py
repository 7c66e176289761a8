"""Finding a ResNet's weights in other people's checkpoints, without running pickled code."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

PICK = "::"
"""``FILE::PREFIX`` picks one of several networks in a file."""

_FORBIDDEN_NAME = re.compile(r"GLOBAL (\S+) was not an allowed global")
_MOST_STAND_INS = 100
_FIRST_BLOCK = re.compile(r"(|.*\.)(layer1|\d)\.0\.conv1\.weight")
_MOVING_COPY = re.compile(r"momentum|teacher|target|encoder_k|key_enc|(?<![a-z])ema(?![a-z])")
_BODY = ("conv1", "bn1", "layer1", "layer2", "layer3", "layer4")
_SHOWN = 8


class _Ignored:
    """Takes the place of a pickled object or call, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _stand_in(name: str) -> type:
    """A class that torch will accept under ``name``. Those named like dictionaries give one."""
    if name.lower().endswith("dict"):
        return type("Dictionary", (), {"__new__": lambda *_: OrderedDict()})
    return type("Ignored", (_Ignored,), {})


def _read(path: Path) -> Any:
    """Load a file with torch's safe loader, which is given a stand-in for each name it forbids.

    Trainers store settings, NumPy numbers and even functions beside the weights.
    """
    stand_ins: list[Any] = []
    while True:
        try:
            if path.suffix == ".safetensors":
                return load_file(path)
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True)
        except (
            SafetensorError,
            pickle.UnpicklingError,
            RuntimeError,
            EOFError,
            LookupError,
        ) as error:
            forbidden = _FORBIDDEN_NAME.search(str(error))
            if forbidden is None or len(stand_ins) == _MOST_STAND_INS:
                raise ValueError(
                    f"{path} is damaged, or holds pickled code rather than plain weights"
                ) from error
            name = forbidden[1] if "." in forbidden[1] else f"builtins.{forbidden[1]}"
            stand_ins.append((_stand_in(name), name))


def _tensors(stored: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor in nested dictionaries, by its dotted path."""
    for key, value in stored.items() if isinstance(stored, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors(value, f"{prefix}{key}.")


def _resnets(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Each ResNet's weights under torchvision's names, by the prefix that they were found at.

    Lightly's examples keep the layers in a ``Sequential``, which numbers them.
    """
    first_stage: dict[str, str] = {}
    for match in filter(None, map(_FIRST_BLOCK.fullmatch, tensors)):
        first_stage[match[1]] = min(match[2], first_stage.get(match[1], match[2]))
    networks = {}
    for prefix, stage in first_stage.items():
        stored_as = _BODY if stage == "layer1" else (0, 1, *range(int(stage), int(stage) + 4))
        usual_name = dict(zip(map(str, stored_as), _BODY, strict=True))
        weights = {}
        for key, value in tensors.items():
            layer, _, rest = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and layer in usual_name:
                weights[f"{usual_name[layer]}.{rest}"] = value
        networks[prefix.rstrip(".")] = weights
    return networks


def resnet_weights(path: Path, pick: str | None = None) -> dict[str, Tensor]:
    """The weights of the ResNet in ``path``, without its heads.

    Of a trained network and its moving average, this takes the first, as the MoCo and BYOL papers
    do. ``pick`` names the end of another's prefix.
    """
    stored = _read(path)
    if not (tensors := dict(_tensors(stored))):
        raise ValueError(
            f"{path} holds pickled code rather than plain weights: save the model's state_dict()"
        )
    if not (networks := _resnets(tensors)):
        keys = ", ".join(list(tensors)[:_SHOWN])
        raise ValueError(
            f"{path} holds no ResNet in torchvision's layout; its keys start with {keys}. Load them"
            " into your own network, and pass that as the model"
        )
    if pick is not None:
        chosen = [prefix for prefix in networks if f".{prefix}".endswith(f".{pick}")]
    else:
        chosen = [prefix for prefix in networks if not _MOVING_COPY.search(prefix.lower())]
        chosen = chosen or list(networks)
    copies = [networks[prefix] for prefix in chosen]
    if not chosen or not all(_same(copies[0], other) for other in copies[1:]):
        raise ValueError(
            f"{path} holds ResNets under {', '.join(networks)}: pick one, as in"
            f" {path}{PICK}{next(iter(networks))}"
        )
    return copies[0]


def _same(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    """A module that is reached by two names is stored under both."""
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)
