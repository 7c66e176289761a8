"""Reaching anyone's code by a name of the form ``package.module:Name``, or by its file."""

import importlib
import re
import sys
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from avalanche_ssocl.runtime.checks import one_of


def is_reference(text: object) -> bool:
    """Whether ``text`` has the form ``package.module:Name`` or ``folder/file.py:Name``."""
    return isinstance(text, str) and re.fullmatch(r"([\w.]+|.+\.py):[\w.]+", text) is not None


def _import_from(folder: Path, name: str) -> ModuleType:
    """Import ``name``, looking in ``folder`` first. Later imports look there last."""
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        hint = "install it, or name its file, as in folder/file.py:Name"
        raise ImportError(f"cannot import {name} ({error}): {hint}") from error
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def _module(place: str) -> ModuleType:
    if place.startswith("avalanche_ssocl."):
        return importlib.import_module(place)
    if not place.endswith(".py"):
        return _import_from(Path.cwd(), place)
    path = Path(place).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    module = _import_from(path.parent, path.stem)
    if Path(module.__file__ or "").resolve() != path:
        raise ImportError(f"another module is called {path.stem}: rename {path}")
    return module


def import_reference(reference: str) -> Any:
    """The object that ``reference`` names. A module may also lie in the current folder."""
    place, _, attributes = reference.rpartition(":")
    module = _module(place)
    try:
        return reduce(getattr, attributes.split("."), module)
    except AttributeError:
        raise ValueError(f"{place} has no {attributes}") from None


def check_name(kind: str, name: str, table: Mapping[str, str]) -> str:
    """The reference for a name in ``table``, or ``name`` if it is a reference already."""
    if is_reference(name):
        return name
    try:
        return table[one_of(kind, name, table)]
    except ValueError as error:
        raise ValueError(f"{error}, or package.module:Name for your own") from None


def find(kind: str, name: str, table: Mapping[str, str]) -> Any:
    """The object for a name in ``table``, or for a reference."""
    return import_reference(check_name(kind, name, table))
