"""Reading a folder's layout into a `Table`, or refusing one that could mean two things."""

import os
from pathlib import Path
from typing import NamedTuple

from avalanche_ssocl.data.classes import fold, listed, training_names
from avalanche_ssocl.data.decoding import readable_extensions
from avalanche_ssocl.data.files import require_mostly_readable
from avalanche_ssocl.data.folder_names import (
    RENDITIONS,
    SPARE_WORDS,
    TEST_WORDS,
    TRAIN_WORDS,
    is_dated,
    is_recording,
    split_of,
)
from avalanche_ssocl.data.listing import Folder, scan, subfolders
from avalanche_ssocl.data.lists import read_rows
from avalanche_ssocl.data.table import FilesByClass, Row, Table, class_rows

_REMEDY = "list the labels in a CSV file, or pass --unlabelled (unlabelled=True) to use every image"
_STRAY_SHARE = 0.05
"""Images beside class folders are strays, such as a preview, up to this share or `_STRAY_COUNT`."""
_STRAY_COUNT = 2
_TINY_IMAGENET_LABELS = "val_annotations.txt"


class Splits(NamedTuple):
    """A training folder, and the folders that could be its test set, best first."""

    train: Folder
    tests: list[Folder]


def _wrappers(folder: Folder) -> list[Folder]:
    """``folder``, and each one below it for as long as a folder holds nothing but another."""
    chain = [folder]
    while len(chain[-1].children) == 1 and not chain[-1].images and not chain[-1].unread:
        chain += chain[-1].children
    return chain


def _named_splits(folder: Folder) -> Splits | None:
    """The children whose names pair up as splits, such as ``seg_train`` and ``seg_test``."""
    named = [(split, child) for child in folder.children if (split := split_of(child.name))]
    found = []
    for (word, context), train in named:
        tests = [
            child
            for wanted in TEST_WORDS
            for split, child in named
            if split in ((wanted, context), (wanted, ()))
        ]
        # Alone, a name such as bullet_train is a class.
        if word in TRAIN_WORDS and (not context or (tests and train.children)):
            found.append(Splits(train, tests))
    if len(found) > 1:
        raise ValueError(
            f"{folder.path} has several training folders ({listed(s.train.name for s in found)}):"
            " keep one, or list the labels in a CSV file"
        )
    return found[0] if found else None


def _splits(folder: Folder) -> Splits | None:
    """The folder's splits, or ``None`` if it has none and any ``train`` in it is a class."""
    if len(_splits_within_classes(folder)) > 1:
        return None
    splits = _named_splits(folder)
    if splits is None:
        words = [split_of(child.name) for child in folder.children]
        if words and not folder.images and all(word and not word[1] for word in words):
            names = listed(child.name for child in folder.children)
            raise ValueError(f"{folder.path} has the splits {names}, but no train folder")
        return None
    others = [
        child
        for child in folder.children
        if child is not splits.train
        and child not in splits.tests
        and (split_of(child.name) or ("",))[0] not in SPARE_WORDS
    ]
    if not others:
        return splits
    if not splits.train.children:
        has_labels = any(test.children for test in splits.tests)
        return splits if has_labels else None
    if splits.tests:
        return splits
    if all(is_recording(child.name) for child in splits.train.children):
        return None
    raise ValueError(
        f"{splits.train.path} could be the training split, or a class beside"
        f" {listed(child.name for child in others)}: give that folder itself as the data, or"
        f" {_REMEDY}"
    )


def _why_no_classes(folder: Folder) -> str | None:
    """Why the children of ``folder`` are not classes, or ``None`` if they are."""
    names = [child.name for child in folder.children]
    if len(names) < 2:
        return "there are no class folders"
    hours_or_days = all(name.isdecimal() and len(name) <= 2 for name in names)
    dated_above = any(is_recording(part) for part in folder.path.parts[-2:])
    if all(map(is_recording, names)) or (hours_or_days and dated_above):
        return f"the folders {listed(names)} look like recordings, not classes"
    if all(name.lower() in RENDITIONS for name in names):
        raise ValueError(
            f"{folder.path} has {listed(names)}, which look like forms of the same images and not"
            " like classes: give one of them as the data, or list the labels in a CSV file"
        )
    dated = [name for name in names if is_dated(name)]
    if "DCIM" in names or 3 * len(dated) >= len(names):
        raise ValueError(
            f"{folder.path} mixes recordings ({listed(dated)}) with folders that could be"
            f" classes: {_REMEDY}"
        )
    return None


def _class_files(folder: Folder, table: Table) -> dict[str, list[str]]:
    """The images in each child. Strays beside them are noted in ``table``."""
    files: dict[str, list[str]] = {}
    for child in folder.children:
        if not (images := child.all_images()):
            path, reason = next(iter(child.all_unread().items()))
            raise ValueError(f"the class {child.name!r} has no readable image; {path}: {reason}")
        files.setdefault(child.name, []).extend(images)
    total = sum(map(len, files.values()))
    if len(folder.images) > max(_STRAY_COUNT, _STRAY_SHARE * total):
        raise ValueError(
            f"{folder.path} has both folders ({listed(files)}) and {len(folder.images)} loose"
            f" images: move them into class folders, {_REMEDY}"
        )
    table.unread |= dict.fromkeys(folder.images, "outside the class folders")
    return files


def _annotated_files(folder: Folder) -> dict[str, list[str]]:
    """Tiny ImageNet keeps its validation images in one folder, and their classes in a list."""
    rows = read_rows(folder.path / _TINY_IMAGENET_LABELS)
    labels = {row[0]: row[1] for row in rows if len(row) > 1}
    files: dict[str, list[str]] = {}
    for path in folder.all_images():
        if (name := os.path.basename(path)) not in labels:
            raise ValueError(f"{folder.path / _TINY_IMAGENET_LABELS} has no class for {name}")
        files.setdefault(labels[name], []).append(path)
    return files


def _test_files(tests: list[Folder], train: FilesByClass, table: Table) -> FilesByClass:
    """The first test folder that has training classes. One without class folders has no labels."""
    mismatched: FilesByClass = {}
    for test in tests:
        for level in _wrappers(test):
            names = training_names(train, [child.name for child in level.children])
            if train.keys() & names.values():
                table.unread |= test.all_unread()
                return _class_files(level, table)
        if (test.path / _TINY_IMAGENET_LABELS).exists():
            return _annotated_files(test)
        if len(level.children) > 1 and not mismatched:
            mismatched = {child.name: child.all_images() for child in level.children}
    return mismatched  # For `open_table` to refuse by name.


def _splits_within_classes(folder: Folder) -> dict[str, Splits]:
    """``CLASS/train`` with ``CLASS/test``, if every class is laid out so."""
    found = {child.name: _named_splits(child) for child in folder.children}
    paired = {name: splits for name, splits in found.items() if splits and splits.tests}
    return paired if len(paired) == len(found) else {}


def _refuse_unknown_splits(top: Folder) -> None:
    """Folders that all hold the same named folders may be splits, under names that we lack."""
    inner = [{fold(child.name) for child in outer.children} for outer in top.children]
    shared = sorted(
        name
        for name in set.intersection(*inner)
        if not (any(map(str.isdecimal, name)) or is_recording(name) or name in RENDITIONS)
    )
    if len(shared) > 1:
        raise ValueError(
            f"the folders {listed(outer.name for outer in top.children)} of {top.path} each hold"
            f" {listed(shared)}, so either level could be the classes: name splits train and test,"
            f" or {_REMEDY}"
        )


def _fill(table: Table, top: Folder) -> None:
    """Find the splits and the classes under ``top``."""
    splits = _splits(top)
    source = _wrappers(splits.train)[-1] if splits else top
    table.unread |= source.all_unread()
    if reason := _why_no_classes(source):
        table.rows += [Row(path) for path in source.all_images()]
        table.notes.append(f"no labels: {reason}")
        return
    train, test = _class_files(source, table), {}
    if splits:
        test = dict(_test_files(splits.tests, train, table))
    elif inner := _splits_within_classes(source):
        train = {name: each.train.all_images() for name, each in inner.items()}
        test = {name: each.tests[0].all_images() for name, each in inner.items()}
    else:
        _refuse_unknown_splits(top)
    table.rows += class_rows(train, "train") + class_rows(test, "test")


def _note_the_rest(table: Table, root: Folder) -> None:
    """Say what is under ``root`` and has no row."""
    firsts = {folder.images[0] for folder in root.walk() if folder.images}
    used = {row.path for row in table.rows if row.path in firsts}
    left_out = [
        folder
        for folder in root.walk()
        if folder.images and folder.images[0] not in used and folder.images[0] not in table.unread
    ]
    if left_out:
        count = sum(len(folder.images) for folder in left_out)
        places = (str(folder.path.relative_to(root.path)) for folder in left_out)
        table.notes.append(f"not used: {count:,} images in {listed(places)}")
    if ignored := +root.ignored:
        kinds = (f"{count:,} {kind}" for kind, count in ignored.most_common())
        table.notes.append(f"other files: {listed(kinds)}")


def folder_table(path: Path, unlabelled: bool = False) -> Table:
    """The images under ``path``: by split and class, or all in natural order if ``unlabelled``."""
    if not path.is_dir():
        raise FileNotFoundError(f"there is no folder {path}")
    root, table = scan(path), Table([])
    images, unread = root.all_images(), root.all_unread()
    require_mostly_readable(unread, len(unread) + len(images))
    if not images:
        raise FileNotFoundError(f"{path} holds no images ({', '.join(readable_extensions())})")
    if unlabelled:
        table = Table([Row(image) for image in images], unread=unread)
    else:
        _fill(table, _wrappers(root)[-1])
    _note_the_rest(table, root)
    return table


def split_folders(root: Path) -> tuple[Path | None, list[Path]]:
    """A named dataset's ``train`` folder, and the folders that could be its test split."""
    inside = {folder.name.lower(): folder for folder in subfolders(root)} if root.is_dir() else {}
    return inside.get("train"), [inside[name] for name in TEST_WORDS if name in inside]
