"""Users' names for files, classes and runs: sorting them, and keeping them text."""

import re
import unicodedata
from typing import Any

_DIGITS = re.compile(r"(\d+)")


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts ``frame2`` before ``frame10``, whatever the case or Unicode form."""
    name = unicodedata.normalize("NFC", name)
    parts = _DIGITS.split(name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def as_text(cell: Any) -> Any:
    """Stop a spreadsheet from reading a name as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
