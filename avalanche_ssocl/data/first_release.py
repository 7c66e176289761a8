"""Carrying on a run that 0.1.0 began, under the rules that it began with.

Such a run took any subfolder for a class, cut the central square, held out images one by one, and
knew its data by file names.
"""

import hashlib
import os
from pathlib import Path

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.listing import Folder, scan
from avalanche_ssocl.data.table import Row, Table, class_rows
from avalanche_ssocl.runtime.formats import read_config

_TEST_NAMES = ("test", "val", "valid", "validation")


def began_in_first_release(out: str | Path | None) -> bool:
    """Whether ``out`` holds the work of a run whose ``config.json`` has format 1."""
    if out is None or (config := read_config(Path(out))) is None or "format" in config:
        return False
    return (Path(out) / "result.json").exists() or any(Path(out).glob("checkpoint-*"))


def _by_subfolder(folder: Folder) -> dict[str, list[str]]:
    return {child.name: child.all_images() for child in folder.children if child.all_images()}


def first_release_table(path: Path) -> Table:
    """A folder as 0.1.0 read it."""
    root = scan(path)
    inside = {child.name.lower(): child for child in root.children}
    tests = [inside[name] for name in _TEST_NAMES if name in inside]
    source = inside.get("train", root)
    if not source.children and not tests and len(inside) > 1:
        source = root
    notes = ["read as 0.1.0 read it, since that began this run: start anew for a fair test set"]
    if not (train := _by_subfolder(source)):
        return Table([Row(image) for image in source.all_images()], notes=notes)
    test = next(filter(None, map(_by_subfolder, tests)), {}) if source is not root else {}
    return Table(
        class_rows(train, "train") + class_rows(test, "test"), notes=notes, as_written=True
    )


def names_digest(data: ImageData) -> str:
    """Format 1's ``data_digest``: a hash of the labels and the files' base names."""
    digest = hashlib.sha256()
    for images in (data.train, *([data.test] if data.test else [])):
        digest.update(images.rows.numpy().tobytes() + images.labels.numpy().tobytes())
        for path in getattr(images.source, "paths", ()):
            digest.update(os.fsencode(os.path.basename(path)))
    return digest.hexdigest()[:12]
