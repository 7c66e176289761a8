"""Reading a sweep's grid into cells."""

import hashlib
import itertools
import math
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments.cli import parse
from avalanche_ssocl.experiments.options import INCIDENTAL, OPTIONS, as_flags
from avalanche_ssocl.runtime.checks import one_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BLOCKS = ("pretrain", "run", "eval")
MOST_CELLS = 100_000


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

    def arguments(self, out: Path) -> list[str]:
        """Its command line."""
        options = self.options | {"out": out / self.name}
        if self.parent:
            options["encoder"] = out / self.parent.name
        return [self.command, *as_flags(options)]


def _settings(table: Any, known: list[str], where: str) -> dict[str, list[Any]]:
    """Each key's values, with ``$VARIABLES`` filled in."""
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    settings = {}
    for key, value in table.items():
        values = value if isinstance(value, list) else [value]
        if not values or any(isinstance(item, list | dict) for item in values):
            raise ValueError(f"{key} in {where} must be a value or a list of values")
        name = one_of(f"key in {where}", key.replace("-", "_"), known)
        settings[name] = [os.path.expandvars(v) if isinstance(v, str) else v for v in values]
        if unset := [v for v in settings[name] if isinstance(v, str) and v.startswith("$")]:
            raise ValueError(f"{key} in {where} is {unset[0]!r}, but that variable is not set")
    return settings


def _keys(*commands: str) -> list[str]:
    return list(dict.fromkeys(k for command in commands for k in OPTIONS[command] if k != "out"))


def _cells(command: str, options: dict[str, Any], named: dict[str, list[Cell]]) -> list[Cell]:
    """With ``encoder = "@NAME"``, a cell for each of that block's, and seeds that match."""
    encoder = str(options.get("encoder", ""))
    if not encoder.startswith("@"):
        return [Cell(command, options)]
    parents = named[one_of("block name", encoder[1:], named)]
    options = {name: value for name, value in options.items() if name != "encoder"}
    if len({parent.options.get("seed") for parent in parents}) == 1:
        return [Cell(command, options, parent) for parent in parents]
    cells = [Cell(command, {"seed": p.options["seed"]} | options, p) for p in parents]
    if not (
        cells := [c for c in cells if c.parent and c.options["seed"] == c.parent.options["seed"]]
    ):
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
            settings = {key: v for key, v in defaults.items() if key in OPTIONS[command]}
            settings |= _settings(block, [*_keys(command), "name"], where)
            name, made = settings.pop("name", None), []
            if math.prod(map(len, settings.values())) > MOST_CELLS:
                raise ValueError(f"{where} has more than {MOST_CELLS:,} cells")
            try:
                for values in itertools.product(*settings.values()):
                    made += _cells(command, dict(zip(settings, values, strict=True)), named)
                for cell in made:
                    parse(cell.arguments(Path()))
            except ValueError as error:
                raise ValueError(f"{where}: {error}") from None
            cells |= {cell.name: cell for cell in made}
            if name:
                named.setdefault(str(name[0]), []).extend(made)
    if not cells:
        raise ValueError(f"{path} has no [[run]], [[pretrain]] or [[eval]] block")
    return list(cells.values())
