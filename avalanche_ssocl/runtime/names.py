"""Users' names for files, classes and runs: sorting them, and keeping them text."""

import re
import unicodedata
from typing import Any

_DIGITS = re.compile(r"(\d+)")


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts ``frame2`` before ``frame10``, whatever the case or Unicode form."""
    name = unicodedata.normalize("NFC", name)
    parts: list[Any] = _DIGITS.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def printable(name: str) -> str:
    r"""A name from the file system as valid text: bytes that are not UTF-8 are spelt out.

    >>> print(printable("caf\udce9"))
    caf\xe9
    """
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def as_text(cell: Any) -> Any:
    """Stop a spreadsheet from reading a name as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
