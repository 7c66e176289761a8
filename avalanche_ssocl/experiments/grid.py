"""Reading a sweep's grid into cells."""

import hashlib
import inspect
import itertools
import math
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments.commands import COMMANDS
from avalanche_ssocl.experiments.options import INCIDENTAL, Option, defaults_of, options_of
from avalanche_ssocl.methods import PRETRAINING_METHODS
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.plugging import find

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BLOCKS = ("pretrain", "run", "eval")
MOST_CELLS = 100_000
_SET = "set."
"""Marks the keys of a ``set`` table among a cell's options."""


@dataclass
class Cell:
    """One command of a sweep."""

    command: str
    options: dict[str, Any]
    parent: "Cell | None" = None
    """The cell whose encoder this one starts from."""

    @property
    def name(self) -> str:
        """Its folder, which depends on nothing else in the grid."""
        options = {k: str(v) for k, v in sorted(self.options.items()) if k not in INCIDENTAL}
        key = repr((self.command, options, self.parent and self.parent.name))
        words = [options.get("method", options.get("probe")), Path(str(options.get("data"))).name]
        words += [options.get("order"), f"seed{options.get('seed', 0)}"]
        readable = re.sub(r"[^\w.-]+", "_", "-".join(str(w)[:40] for w in words if w))
        return f"{self.command}-{readable}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"

    @property
    def origin(self) -> "Cell":
        """The first of the cells that this one builds on."""
        return self.parent.origin if self.parent else self

    def arguments(self, out: Path) -> dict[str, Any]:
        """The arguments of its command's function, with its folder inside ``out``."""
        known = options_of(COMMANDS[self.command])
        arguments: dict[str, Any] = {"out": out / self.name}
        for key, value in self.options.items():
            if key.startswith(_SET):
                arguments.setdefault("settings", {})[key.removeprefix(_SET)] = value
            elif key == "readout" and isinstance(value, bool):
                arguments[key] = value
            elif value is not False:  # That clears an option which [defaults] set.
                arguments[key] = _typed(key, known[key], value)
        if self.parent:
            arguments["encoder"] = out / self.parent.name
        return arguments


def _typed(key: str, option: Option, value: Any) -> Any:
    """A value from the grid, read as the command line would read it."""
    if (option.kind is bool) != (value is True):
        raise ValueError(f"{key} cannot be {value!r}")
    kind = option.kind if isinstance(option.kind, type) else str
    try:
        typed = kind(str(value))
    except ValueError:
        raise ValueError(f"{key} cannot be {value!r}") from None
    option.check(key, typed)
    return typed


def _check(cell: Cell) -> None:
    """Refuse a cell that its command would refuse before it opened any file."""
    arguments = cell.arguments(Path())
    for name, default in defaults_of(COMMANDS[cell.command]).items():
        if default is inspect.Parameter.empty and name not in arguments:
            raise ValueError(f"{name} is missing")
    # These imports take seconds, so a grid's plainer mistakes come first.
    if cell.command == "run":
        from avalanche_ssocl.experiments.method_choice import choose_method

        choose_method(arguments)
    elif cell.command == "pretrain":
        find("method", arguments["method"], PRETRAINING_METHODS)
    else:
        from avalanche_ssocl.experiments.evaluate import Probe

        Probe(**{k: v for k, v in arguments.items() if k in Probe.__dataclass_fields__})


def _values(key: str, value: Any, where: str) -> list[Any]:
    """The values that a key takes in turn, with ``$VARIABLES`` filled in."""
    values = value if isinstance(value, list) else [value]
    nested = dict if key.startswith(_SET) else list | dict
    if not values or any(isinstance(item, nested) for item in values):
        raise ValueError(f"{key} in {where} must be a value or a list of values")
    values = [os.path.expandvars(item) if isinstance(item, str) else item for item in values]
    for item in values:
        if isinstance(item, str) and item.startswith("$"):
            raise ValueError(f"{key} in {where} is {item!r}, but that variable is not set")
    return values


def _settings(table: Any, known: list[str], where: str) -> dict[str, list[Any]]:
    """Each key's values. Those of a ``set`` table become keys of their own."""
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    flat = {}
    for key, value in table.items():
        name = one_of(f"key in {where}", key.replace("-", "_"), known)
        if name != "set":
            flat[name] = value
        elif isinstance(value, dict):
            flat |= {_SET + setting.replace("-", "_"): item for setting, item in value.items()}
        else:
            raise ValueError(f"set in {where} must be a table, as in set = {{ key = [1, 2] }}")
    return {key: _values(key, value, where) for key, value in flat.items()}


def _keys(*commands: str) -> list[str]:
    keys = [key for name in commands for key in options_of(COMMANDS[name]) if key != "out"]
    return list(dict.fromkeys(keys + (["set"] if "run" in commands else [])))


def _default_applies(key: str, command: str) -> bool:
    """Whether a key of ``[defaults]`` reaches the blocks of ``command``."""
    if key == "eval_every":  # It counts a stream's batches there, and would count epochs here.
        return command == "run"
    return key.partition(".")[0] in _keys(command)


def _cells(command: str, options: dict[str, Any], named: dict[str, list[Cell]]) -> list[Cell]:
    """With ``encoder = "@NAME"``, a cell for each of that block's, and seeds that match."""
    encoder = str(options.get("encoder", ""))
    if not encoder.startswith("@"):
        return [Cell(command, options)]
    parents = named[one_of("block name", encoder[1:], named)]
    options = {name: value for name, value in options.items() if name != "encoder"}
    if len({parent.options.get("seed") for parent in parents}) == 1:
        return [Cell(command, options, parent) for parent in parents]
    cells = []
    for parent in parents:
        seed = parent.options.get("seed", 0)
        if options.get("seed", seed) == seed:
            cells.append(Cell(command, {"seed": seed} | options, parent))
    if not cells:
        raise ValueError(f"{encoder} has no run with seed {options['seed']}")
    return cells


def read_grid(path: Path) -> list[Cell]:
    """Every distinct cell, after those it builds on. Mistakes are refused before anything runs."""
    try:
        grid = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid UTF-8 TOML: {error}") from None
    for key in grid:
        one_of(f"table in {path.name}", key, ("defaults", *BLOCKS))
    defaults = _settings(grid.get("defaults", {}), _keys(*BLOCKS), "[defaults]")
    named: dict[str, list[Cell]] = {}
    cells: dict[str, Cell] = {}
    for command in BLOCKS:
        blocks = grid.get(command, [])
        for number, block in enumerate(blocks if isinstance(blocks, list) else [blocks], start=1):
            where = f"[[{command}]] number {number}"
            settings = {key: v for key, v in defaults.items() if _default_applies(key, command)}
            settings |= _settings(block, [*_keys(command), "name"], where)
            name, made = settings.pop("name", None), []
            if math.prod(map(len, settings.values())) > MOST_CELLS:
                raise ValueError(f"{where} has more than {MOST_CELLS:,} cells")
            try:
                for values in itertools.product(*settings.values()):
                    made += _cells(command, dict(zip(settings, values, strict=True)), named)
                for cell in made:
                    _check(cell)
            except (ValueError, ImportError) as error:
                raise ValueError(f"{where}: {error}") from None
            cells |= {cell.name: cell for cell in made}
            if name:
                named.setdefault(str(name[0]), []).extend(made)
    if not cells:
        raise ValueError(f"{path} has no [[run]], [[pretrain]] or [[eval]] block")
    return list(cells.values())
