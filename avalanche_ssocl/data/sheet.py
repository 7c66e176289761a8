"""Labels from a CSV file, as spreadsheets save it."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from avalanche_ssocl.data.classes import fold
from avalanche_ssocl.data.decoding import readable_extensions
from avalanche_ssocl.data.folder_names import TEST_WORDS, TRAIN_WORDS, split_of
from avalanche_ssocl.data.table import Row, Table

SHEET_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ",;\t|"
_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img"),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set"),
    "clip": ("clip", "clipid", "video", "videoid", "track", "trackid"),
}
"""What each column may be called, best first, without case, spaces and underscores."""
_NO_LABEL = re.compile(r"([-\N{MINUS SIGN}]1([.,]0*)?|#N/A)?")
"""An empty cell, minus one, or a spreadsheet's failed look-up. A word such as NA may be a class."""
_TITLE_LINES = 20
"""How far down the header may be."""


def _read_text(path: Path) -> str:
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))  # By its byte-order mark.
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not Unicode text: save it as 'CSV UTF-8'") from None


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the trimmed cells of each line that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _columns(cells: list[str]) -> dict[str, int]:
    """Where each of our columns is, if ``cells`` are headings."""
    headings = [fold(cell).replace(" ", "") for cell in cells]
    found = {}
    for column, names in _HEADINGS.items():
        if places := [headings.index(name) for name in names if name in headings]:
            found[column] = places[0]
    return found


def _records(path: Path, needed: set[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line under the header, by column. The separator is the one that reveals the header."""
    text = _read_text(path)
    for separator in _SEPARATORS:
        lines = _lines(text, separator)
        for _, (_, heading) in zip(range(_TITLE_LINES), lines, strict=False):
            if needed <= (columns := _columns(heading)).keys():
                for number, cells in lines:
                    if any(cells[len(heading) :]):
                        raise ValueError(
                            f"{path}, line {number} has more cells than the header: put quotes"
                            f" round a cell that holds {separator!r}"
                        )
                    cells += [""] * len(heading)
                    yield number, {column: cells[place] for column, place in columns.items()}
                return
    raise ValueError(
        f"{path} needs a header with the columns 'path' and 'label', and optionally 'split' and"
        f" 'clip'; it starts with {text.strip().partition(chr(10))[0][:80].strip()!r}"
    )


def _image_path(folder: str, cell: str, where: str) -> str:
    path = os.path.normpath(os.path.join(folder, cell.replace("\\", "/")))
    # macOS stores accents apart from their letters, and spreadsheets join them.
    for form in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
        if os.path.isfile(form):
            return form
    raise FileNotFoundError(f"{where}: there is no image {cell!r} in {folder}")


def _split_word(cell: str, where: str) -> str:
    split = split_of(cell)
    if split is None or split[0] not in (*TRAIN_WORDS, *TEST_WORDS):
        raise ValueError(f"{where}: the split must be train, val or test, got {cell!r}")
    return "train" if split[0] in TRAIN_WORDS else split[0]


def _one_spelling(label: str, spellings: dict[str, str], where: str) -> str:
    """Numbers that a spreadsheet reformatted are one class. Names that nearly match are refused."""
    key = label if len(label) == 1 and label.isalpha() else fold(label)  # A and a may be two.
    first = spellings.setdefault(key, label)
    if first != label and not key.isdecimal():
        raise ValueError(
            f"{where}: the label {label!r} is also written {first!r}: spell it one way, or give"
            " two classes names that differ by more than case and spacing"
        )
    return first


def sheet_table(path: Path, unlabelled: bool = False) -> Table:
    """The images that a CSV file lists, in its order. Paths are relative to the file."""
    rows: dict[str, Row] = {}
    spellings: dict[str, dict[str, str]] = {}
    try:
        records = list(_records(path, {"path"} if unlabelled else {"path", "label"}))
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file: {error}") from None
    for number, record in records:
        where = f"{path}, line {number}"
        row = Row(_image_path(str(path.parent), record["path"], where))
        if not unlabelled:
            written = unicodedata.normalize("NFC", record["label"])
            has_label = not _NO_LABEL.fullmatch(written)
            split = _split_word(record.get("split", "train"), where)
            label = None
            if has_label:
                label = _one_spelling(written, spellings.setdefault(split, {}), where)
            elif split != "train":
                raise ValueError(f"{where} has no label, which only a training image may lack")
            row = Row(row.path, label, split, record.get("clip") or None)
        if rows.setdefault(row.path, row) != row:
            raise ValueError(f"{where}: {record['path']} is listed before, with other values")

    if not unlabelled and {record["label"].lstrip("+") for _, record in records} == {"-1", "1"}:
        raise ValueError(f"{path} has the labels -1 and 1, but -1 means no label: write 0 and 1")
    test = next((word for word in TEST_WORDS if word in spellings), None)
    table = Table([])
    readable = tuple(f".{extension}" for extension in readable_extensions())
    for row in rows.values():
        if row.path.lower().endswith((".heic", ".heif")) and ".heic" not in readable:
            raise ImportError(f"{row.path} needs an extra: pip install 'avalanche-ssocl[heic]'")
        if row.split in ("train", test):
            table.rows.append(row._replace(split="test") if row.split == test else row)
    if spare := len(rows) - len(table.rows):
        table.notes.append(f"not used: {spare:,} images of splits other than train and {test}")
    trained = {row.clip for row in table.rows if row.split == "train" and row.clip}
    if shared := trained & {row.clip for row in table.rows if row.split == "test"}:
        raise ValueError(
            f"{path}: the clip {min(shared)!r} is in both splits, so its test frames would be"
            " near copies of training frames: keep each clip in one split"
        )
    return table
