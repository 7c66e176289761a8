"""The versions of what we store, and reading the parts that need no torch."""

import json
from pathlib import Path
from typing import Any

STATE_FORMAT = 1
ENCODER_FORMAT = 1
RESULT_FORMAT = 1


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


def read_result(folder: Path) -> dict[str, Any] | None:
    """The ``result.json`` of a finished run, or ``None``."""
    if not (path := folder / "result.json").exists():
        return None
    result: dict[str, Any] = read_json(path)
    if not isinstance(result, dict) or "format" not in result:
        raise ValueError(f"{path} was not written by ssocl")
    check_format(path, result["format"], RESULT_FORMAT)
    return result
