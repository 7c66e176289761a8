"""The one account of a dataset's files, which every folder layout and label sheet is read into."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from avalanche_ssocl.data.classes import check_test_classes, training_names
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.files import FileSource
from avalanche_ssocl.data.images import UNLABELLED, ImageSet
from avalanche_ssocl.runtime.names import natural
from avalanche_ssocl.views.framing import Framing

FilesByClass = Mapping[str, Sequence[str]]

_FRAME_NUMBER = re.compile(r"(.*\D)\d+\D*\.\w+", re.DOTALL)
_NEARLY_ALL = 0.9


class Row(NamedTuple):
    """One image. ``split`` is ``"train"`` or ``"test"``; the frames of a video share a ``clip``."""

    path: str
    label: str | None = None
    split: str = "train"
    clip: str | None = None


@dataclass
class Table:
    """A dataset's files, before any is opened.

    Attributes:
        classes: The names in label order. By default those in the rows, sorted naturally.
        unread: Pictures that were found and have no row, with the reason.
        notes: Whatever else the summary should say.
        as_written: Take the test set's class names literally, even if they match no other.
    """

    rows: list[Row]
    classes: list[str] | None = None
    unread: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    as_written: bool = False


def class_rows(files: FilesByClass, split: str) -> list[Row]:
    """The rows of one split, from each class's files."""
    return [Row(path, name, split) for name, paths in files.items() for path in paths]


def _clips_from_paths(paths: Sequence[str]) -> Sequence[str]:
    """The clip of each of one class's files: its folder, its name less the frame number, or itself.

    >>> _clips_from_paths(["a/7_0.jpg", "a/7_1.jpg", "a/8_0.jpg", "a/8_1.jpg"])
    ['a/7_', 'a/7_', 'a/8_', 'a/8_']
    """
    folders = [path.rpartition(os.sep)[0] for path in paths]
    if len(set(folders)) > 1:
        return folders
    matches = map(_FRAME_NUMBER.fullmatch, paths)
    tracks = [match[1] if match else path for match, path in zip(matches, paths, strict=True)]
    lengths = Counter(tracks).values()
    in_tracks = sum(length for length in lengths if length > 1)
    # IMG_0001 to IMG_0900 is one numbering, even with a stray file beside it.
    named_by_track = in_tracks >= _NEARLY_ALL * len(paths) > max(lengths)
    return tracks if named_by_track else paths


def _clip_numbers(by_class: Mapping[str, list[Row]], unlabelled: list[Row]) -> Tensor:
    numbers: dict[str, int] = {}
    found = []
    for rows in by_class.values():
        if any(row.clip for row in rows):
            clips: Sequence[str] = [row.clip or row.path for row in rows]
        else:
            clips = _clips_from_paths([row.path for row in rows])
        found += [numbers.setdefault(clip, len(numbers)) for clip in clips]
    found += [numbers.get(row.clip or row.path, -1) for row in unlabelled]
    return torch.tensor(found)


def _by_class(rows: list[Row], split: str) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        if row.split == split and row.label is not None:
            grouped[str(row.label)].append(row)
    return grouped


def _under_training_names(
    train: Mapping[str, list[Row]], test: Mapping[str, list[Row]]
) -> dict[str, list[Row]]:
    renamed: dict[str, list[Row]] = defaultdict(list)
    for written, meant in training_names(train, test).items():
        renamed[meant] += test[written]
    check_test_classes(train, renamed)
    return renamed


def open_table(name: str, table: Table, size: int | None, framing: Framing | None) -> ImageData:
    """Number the classes of both splits together, by name, and make the files readable."""
    if not table.rows:
        raise FileNotFoundError(f"{name} has no images")
    account = {"unread": table.unread, "notes": tuple(table.notes)}
    if all(row.label is None for row in table.rows):
        paths = [row.path for row in table.rows]
        source = FileSource(paths, [UNLABELLED] * len(paths), size, framing)
        return ImageData(name, ImageSet(source), **account)  # type: ignore[arg-type]

    train, found = _by_class(table.rows, "train"), _by_class(table.rows, "test")
    if not train:
        raise ValueError(f"{name} has no training images")
    test = found if table.as_written else _under_training_names(train, found)
    classes = table.classes or sorted({*train, *test}, key=natural)

    def listing(split: Mapping[str, list[Row]], unlabelled: list[Row]) -> tuple[Any, Any]:
        """The paths and the labels of a split, class by class."""
        paths = [row.path for each in classes for row in split.get(each, ())]
        labels = [label for label, each in enumerate(classes) for _ in split.get(each, ())]
        return paths + [row.path for row in unlabelled], labels + [UNLABELLED] * len(unlabelled)

    unlabelled = [row for row in table.rows if row.label is None]
    source = FileSource(*listing(train, unlabelled), size, framing)
    return ImageData.partly_labelled(
        name,
        ImageSet(source),
        ImageSet(FileSource(*listing(test, []), size, framing, source)) if test else None,
        classes,
        clips=_clip_numbers({each: train[each] for each in classes if each in train}, unlabelled),
        shuffle_frames=True,
        **account,
    )
