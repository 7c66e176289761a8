"""From a method's name and ``ssocl run``'s options to the arguments of a strategy."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from avalanche_ssocl.experiments.options import flag, refuse_unused
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.first_settings import FLAGS
from avalanche_ssocl.runtime.plugging import find
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.strategies.settings import WIRING, Depends

_SHORTCUTS = FLAGS | {
    name: name
    for name in ("replay_size", "readout", "mcc_as_printed", "probe", "knn_k", "knn_temperature")
}
"""The options that stand for a constructor argument."""
_SHORTCUTS["augment"] = "transform"
_OF_THE_RUN = {"train_mb_size": "batch_size"} | {
    name: name for name in ("seed", "image_size", "framing", "precision", "device", "cache")
}
"""The constructor arguments that the stream or the folder needs too, with their options."""


@dataclass(frozen=True)
class MethodChoice:
    """A strategy class, its name in results, and the settings that the user gave it."""

    name: str
    strategy: type[StreamStrategy]
    settings: dict[str, Any]


def _find_strategy(method: str | type) -> tuple[str, type[StreamStrategy]]:
    kind = find("method", method, METHODS) if isinstance(method, str) else method
    if not (isinstance(kind, type) and issubclass(kind, StreamStrategy)):
        raise ValueError(
            f"{method} is not a method: subclass SelfSupervisedStrategy or FrozenStrategy"
        )
    reference = f"{kind.__module__}:{kind.__qualname__}"
    ours = {path: name for name, path in METHODS.items()}
    return ours.get(reference, method if isinstance(method, str) else reference), kind


def _kind_of(value: Any) -> str | None:
    if isinstance(value, Depends):
        return _kind_of(value.usual)
    if isinstance(value, bool):
        return "true or false"
    if isinstance(value, int | float):
        return "a number"
    return "a list" if isinstance(value, list | tuple) else None


def _shortcuts(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given for constructor arguments, with the values that those take."""
    values: dict[str, Any] = {name: options.get(name) for name in _SHORTCUTS}
    values["readout"] = {"on": True, "off": False}.get(values["readout"], values["readout"])
    values["augment"] = "lightly" if values["augment"] == "lightly" else None
    values["mcc_as_printed"] = values["mcc_as_printed"] or None
    return {name: value for name, value in values.items() if value is not None}


def choose_method(options: Mapping[str, Any]) -> tuple[MethodChoice, dict[str, Any]]:
    """Check ``run``'s options against the method's constructor.

    Returns the method, and the options to run with instead if a setting stands for one.
    """
    name, strategy = _find_strategy(options["method"])
    defaults = strategy.defaults()
    settable = [key for key in defaults if key not in WIRING or key in _OF_THE_RUN]
    settings = dict(options.get("settings") or {})
    for key, value in settings.items():
        expected = _kind_of(defaults[one_of(f"setting of {name}", key, settable)])
        if expected and value is not None and _kind_of(value) != expected:
            raise ValueError(f"the setting {key} must be {expected}, got {value!r}")
    own = {key: value for key, value in settings.items() if key not in _OF_THE_RUN}
    moved = {_OF_THE_RUN[key]: settings[key] for key in settings.keys() - own.keys()}
    if moved:
        moved["settings"] = dict(own)

    for option, value in _shortcuts(options).items():
        key = _SHORTCUTS[option]
        if key not in defaults:
            raise ValueError(f"{flag(option)} does not apply to {name}")
        if own.setdefault(key, value) != value:
            raise ValueError(f"{flag(option)} and the setting {key} disagree: give only one")
    for key, default in defaults.items():
        if default is inspect.Parameter.empty and key in settable and key not in settings | own:
            raise ValueError(f"{name} has no default for {key}: give it with --set {key}=VALUE")
    if strategy.needs_labels:
        names = ("gradients", "bank_size", "unlabelled", "protocol", "experiences", "validation")
        unused = {key: options.get(key) for key in names}
        refuse_unused(f"to {name}", **unused)
    if options.get("encoder") is not None:
        refuse_unused("with --encoder", backbone=own.get("backbone"))
    return MethodChoice(name, strategy, own), moved
