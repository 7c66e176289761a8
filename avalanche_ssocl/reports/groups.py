"""Grouping finished runs that differ in nothing but their seed."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments.commands import COMMANDS
from avalanche_ssocl.experiments.options import BATCH_SIZE, defaults_of
from avalanche_ssocl.experiments.protocols import PROTOCOLS
from avalanche_ssocl.runtime.choices import RUN_SETTINGS
from avalanche_ssocl.runtime.first_settings import FLAGS
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.runtime.names import natural, printable

_HEADINGS = ("command", "method", "probe", "data", "order")
"""These name a row's method and stream, so its settings need not repeat them."""
_WATCHING = ("eval_every", "gradients")
"""These change nothing that is learned."""
_SETTING = "setting "
"""Marks the keys of a protocol that are the method's resolved settings."""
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


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    """``config`` with each setting as a key of its own, in place of the options that set them."""
    if "settings" not in config:
        return dict(config)
    replaced = {"settings", "set", "augment", "mcc_as_printed", *FLAGS}
    flat = {key: value for key, value in config.items() if key not in replaced}
    for name, value in config["settings"].items():
        if name not in RUN_SETTINGS:
            is_whole = isinstance(value, float) and value.is_integer()
            flat[_SETTING + name] = int(value) if is_whole else value
    return flat


def protocol(result: dict[str, Any]) -> dict[str, Any]:
    """Everything that could change a run's figures, but for its seed."""
    found = {k: v for k, v in _flat(result["config"]).items() if k not in ("seed", "root")}
    found["data"] = Path(found["data"]).name
    origin = found.pop("encoder_origin", None)
    if origin:  # Then the weights vary with the seed.
        del found["encoder"], found["encoder_digest"]
        found |= {f"encoder {key}": value for key, value in _flat(origin).items()}
    return found | result["machine"] | {"version": result["versions"]["avalanche-ssocl"]}


def _plain(value: Any) -> str:
    """Whole floats lose their ``.0``. Names keep theirs."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_default(group: Group, key: str) -> bool:
    """Whether the user left this option or setting alone."""
    config, value = group.runs[0]["config"], group.protocol.get(key)
    defaults = defaults_of(COMMANDS[config["command"]])
    if config["command"] == "run":
        defaults["batch_size"] = BATCH_SIZE
        defaults |= PROTOCOLS[config["protocol"]].options if config.get("protocol") else {}
    owner, is_setting, name = key.partition(_SETTING)
    if is_setting and key in group.protocol:
        return name not in (config["encoder_origin"] if owner else config)["set"]
    return value is None or value is False or value == defaults.get(key)


def _shown(group: Group, keys: Iterable[str]) -> str:
    """Those keys with their values. A setting goes by its option's name, if it has one."""
    options = {_SETTING + name: option for option, name in FLAGS.items()}
    parts = []
    for key in keys:
        value = group.protocol[key]
        owner, is_setting, name = key.partition(_SETTING)
        title = owner + options.get(is_setting + name, name)
        parts.append(title if value is True else f"{title}={_plain(value)}")
    return ", ".join(parts)


def _varying(groups: list[Group]) -> list[str]:
    """The keys that have more than one value among ``groups``, and the settings that some lack."""
    varying = []
    for key in dict.fromkeys(key for group in groups for key in group.protocol):
        values = [repr(group.protocol[key]) for group in groups if key in group.protocol]
        if len(set(values)) > 1 or (key.startswith(_SETTING) and len(values) < len(groups)):
            varying.append(key)
    return varying


def _describe(groups: list[Group]) -> None:
    """Sort the options that are not defaults into those that vary on the data, and the rest."""
    varying = _varying(groups)
    varying += [key for key in _ALWAYS_SHOWN if key not in varying]
    hidden = (*_HEADINGS, *_WATCHING, *_FINE_PRINT)
    for group in groups:
        changed = [k for k in group.protocol if k not in hidden and not _is_default(group, k)]
        options = defaults_of(COMMANDS[group.protocol["command"]])
        own = [key for key in changed if key in options or key.startswith(_SETTING)]
        group.settings = _shown(group, [key for key in varying if key in changed])
        group.shared = _shown(group, [key for key in own if key not in varying])
    alike = defaultdict(list)
    for group in groups:
        alike[group.stream, group.label].append(group)
    for clashing in alike.values():  # What tells these apart is shown, however small.
        for group in clashing:
            apart = [k for k in _varying(clashing) if group.protocol.get(k) is not None]
            group.settings = ", ".join(filter(None, (group.settings, _shown(group, apart))))


def _as_valid_text(value: Any) -> Any:
    """``value`` with every name in it made `printable`."""
    if isinstance(value, dict):
        return {_as_valid_text(key): _as_valid_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_valid_text(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def find_groups(folders: Iterable[str | Path]) -> tuple[list[Group], list[str]]:
    """The scored runs in or under ``folders``, and what is wrong with any that cannot be read.

    A run that is found twice counts once.
    """
    by_protocol: dict[str, dict[Any, dict[str, Any]]] = defaultdict(dict)
    broken: dict[Path, str] = {}
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
        for path in sorted(folder.rglob("result.json")):
            try:
                result = _as_valid_text(read_result(path.parent))
                if not result or result.get("top1") is None:
                    continue
                key, config = json.dumps(protocol(result), sort_keys=True), result["config"]
            except (OSError, ValueError) as error:
                broken[path.resolve()] = printable(str(error))
            except KeyError as error:
                broken[path.resolve()] = printable(f"{path} lacks the entry {error}")
            else:
                # Evaluations of different encoders may share a seed of their own.
                repeat = config["seed"], config.get("encoder_digest"), result["top1"]
                by_protocol[key][repeat] = result | {"folder": path.parent}
    if not by_protocol:
        why = f": {next(iter(broken.values()))}" if broken else ""
        raise ValueError(f"found no finished run with an accuracy in those folders{why}")
    groups = [Group(json.loads(key), list(runs.values())) for key, runs in by_protocol.items()]
    for data in {group.protocol["data"] for group in groups}:
        _describe([group for group in groups if group.protocol["data"] == data])
    groups.sort(key=lambda group: (group.stream, group.method, natural(group.settings)))
    return groups, list(broken.values())
