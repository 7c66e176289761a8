"""The versions of what we store, and reading the parts that need no torch."""

import json
from pathlib import Path
from typing import Any

from avalanche_ssocl.runtime.first_settings import with_settings

STATE_FORMAT = 2
ENCODER_FORMAT = 2
CLASSIFIER_FORMAT = 1
RESULT_FORMAT = 2
"""Of ``result.json``, and of the ``config.json`` beside it."""

RUN_PICTURES = ("neighbours.png", "learning_curve.png")
"""The images that a run may write into its folder."""


class DataUnavailableError(OSError):
    """The system could not give us an input file. Unlike a damaged one, it may come back."""


class DamagedFileError(ValueError):
    """A file of ours that was cut short or overwritten."""


def read_json(path: Path) -> Any:
    """Read a JSON file of ours."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{path} is not valid JSON: {error}") from error


def check_format(path: Path, found: int, newest: int) -> None:
    """Refuse a file from a later release."""
    if found > newest:
        raise ValueError(f"{path} has format {found}, and this release reads up to {newest}")


def read_config(folder: Path) -> dict[str, Any] | None:
    """The ``config.json`` of a run, or ``None`` if there is none or it is somebody else's."""
    if not (folder / "config.json").is_file():
        return None
    try:
        config = read_json(folder / "config.json")
    except DamagedFileError:
        return None
    ours = isinstance(config, dict) and {"command", "data_digest", "seed"} <= config.keys()
    return config if ours else None


def holds_report(folder: Path) -> bool:
    """Whether ``ssocl report`` wrote this folder's ``index.html``."""
    page = folder / "index.html"
    return page.is_file() and b"<title>ssocl report</title>" in page.read_bytes()


def read_result(folder: Path) -> dict[str, Any] | None:
    """The ``result.json`` of a finished run, or ``None``."""
    if not (path := folder / "result.json").exists():
        return None
    result: dict[str, Any] = read_json(path)
    if not isinstance(result, dict) or "format" not in result:
        raise ValueError(f"{path} was not written by ssocl")
    check_format(path, result["format"], RESULT_FORMAT)
    result["config"] = with_settings(result["config"])
    if "settings" in result["config"]:
        result.setdefault("settings", result["config"]["settings"])
    return result
