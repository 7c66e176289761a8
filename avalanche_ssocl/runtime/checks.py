"""Checks on arguments, with messages that name the cause."""

import difflib
import importlib
import math
from collections.abc import Collection
from types import ModuleType

LIMITS = {"views": 1000, "image_size": 2048, "mem_size": 10**8, "rehearsals": 10_000}
"""The most that we accept. Each is far beyond any published use, so more is taken as a mistake."""


def at_least(minimum: float, **values: float | None) -> None:
    """Refuse any named value below ``minimum``. ``None`` means unset, and passes."""
    for name, value in values.items():
        if value is not None and not minimum <= value < math.inf:
            finite = "" if value < minimum else "finite and "
            raise ValueError(f"{name} must be {finite}at least {minimum}, got {value}")


def at_most(maximum: float, **values: float | None) -> None:
    """Refuse any named value above ``maximum``. ``None`` means unset, and passes."""
    for name, value in values.items():
        if value is not None and value > maximum:
            raise ValueError(f"{name} must be at most {maximum:,}, got {value:,}")


def one_of(kind: str, name: str, choices: Collection[str]) -> str:
    """Return ``name`` if it is among ``choices``, and otherwise refuse it with the nearest one."""
    if name not in choices:
        near = difflib.get_close_matches(str(name), choices, n=1)
        hint = f" (did you mean {near[0]!r}?)" if near else ""
        raise ValueError(f"unknown {kind} {name!r}{hint}: use {', '.join(choices)}")
    return name


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = f"pip install 'avalanche-ssocl[{extra}]'"
        raise ImportError(f"this needs {module}: run {command}") from error
