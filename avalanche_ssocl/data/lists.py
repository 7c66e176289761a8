"""Reading the small text files that list classes and images."""

from pathlib import Path


def read_rows(path: Path) -> list[list[str]]:
    """The whitespace-separated fields of each line that is neither blank nor a # comment."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    return [fields for line in lines if (fields := line.partition("#")[0].split())]
