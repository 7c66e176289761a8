"""Grouping finished runs that differ in nothing but their seed."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments.options import OPTIONS
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.runtime.names import natural, printable

_UNLABELLED = ("command", "method", "probe", "data", "order", "eval_every", "gradients")
_ALWAYS_SHOWN = ("encoder", "encoder method")
_FINE_PRINT = (
    "data_digest",
    "encoder_digest",
    "encoder data_digest",
    "format",
    "encoder format",
    "version",
    "processor",
    "threads",
    "ranks",
)


@dataclass
class Group:
    """The runs of one protocol, one for each seed."""

    protocol: dict[str, Any]
    runs: list[dict[str, Any]]
    settings: str = ""
    """What sets it apart from the other groups on its data."""
    shared: str = ""
    """The other options that it has changed from their defaults."""

    @property
    def method(self) -> str:
        """The learner or the probe."""
        return str(self.protocol.get("method") or f"{self.protocol['probe']} probe")

    @property
    def stream(self) -> str:
        """The data, and its order if it has one."""
        return " ".join(
            str(self.protocol[key]) for key in ("data", "order") if key in self.protocol
        )

    @property
    def label(self) -> str:
        """A name for legends."""
        return f"{self.method} ({self.settings})" if self.settings else self.method


def protocol(result: dict[str, Any]) -> dict[str, Any]:
    """Everything that could change a run's figures, but for its seed."""
    found = {k: v for k, v in result["config"].items() if k not in ("seed", "root")}
    found["data"] = Path(found["data"]).name
    if origin := found.pop("encoder_origin", None):  # Then the weights vary with the seed.
        del found["encoder"], found["encoder_digest"]
        found |= {f"encoder {key}": value for key, value in origin.items()}
    return found | result["machine"] | {"version": result["versions"]["avalanche-ssocl"]}


def _plain(value: Any) -> str:
    """Whole floats lose their ``.0``. Names keep theirs."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _describe(groups: list[Group]) -> None:
    """Sort the options that are not defaults into those that vary on the data, and the rest."""

    def shown(group: Group, keys: Iterable[str]) -> str:
        options = OPTIONS[group.protocol["command"]]
        values = ((key, group.protocol.get(key)) for key in keys)
        return ", ".join(
            key if value is True else f"{key}={_plain(value)}"
            for key, value in values
            if value is not None and value is not False
            if key not in options or value != options[key].default
        )

    keys = dict.fromkeys(key for group in groups for key in group.protocol)
    varying = [k for k in keys if len({repr(g.protocol[k]) for g in groups if k in g.protocol}) > 1]
    varying += [key for key in _ALWAYS_SHOWN if key not in varying]
    plain = [key for key in varying if key not in (*_UNLABELLED, *_FINE_PRINT)]
    for group in groups:
        group.settings = shown(group, plain)
        options = (key for key in OPTIONS[group.protocol["command"]] if key not in _UNLABELLED)
        group.shared = shown(group, (key for key in options if key not in varying))
    labels = [(group.stream, group.label) for group in groups]
    for group, label in zip(groups, labels, strict=True):
        if labels.count(label) > 1:
            group.settings = shown(group, [key for key in varying if key not in _UNLABELLED[:5]])


def _as_valid_text(value: Any) -> Any:
    """``value`` with every name in it made `printable`."""
    if isinstance(value, dict):
        return {_as_valid_text(key): _as_valid_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_valid_text(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def find_groups(folders: Iterable[str]) -> list[Group]:
    """The scored runs in or under ``folders``. A run that is found twice counts once."""
    by_protocol: dict[str, dict[Any, dict[str, Any]]] = defaultdict(dict)
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
        for path in sorted(folder.rglob("result.json")):
            if (result := read_result(path.parent)) and result.get("top1") is not None:
                result = _as_valid_text(result)
                key, config = json.dumps(protocol(result), sort_keys=True), result["config"]
                # Evaluations of different encoders may share a seed of their own.
                repeat = config["seed"], config.get("encoder_digest"), result["top1"]
                by_protocol[key][repeat] = result | {"folder": path.parent}
    if not by_protocol:
        raise ValueError("found no finished run with an accuracy in those folders")
    groups = [Group(json.loads(key), list(runs.values())) for key, runs in by_protocol.items()]
    for data in {group.protocol["data"] for group in groups}:
        _describe([group for group in groups if group.protocol["data"] == data])
    return sorted(groups, key=lambda g: (g.stream, g.method, natural(g.settings)))
