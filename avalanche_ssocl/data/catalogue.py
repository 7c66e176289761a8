"""From a name, a folder, a CSV file or a pair of datasets to `ImageData`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from avalanche_ssocl.data.cifar import load_cifar10, load_cifar100
from avalanche_ssocl.data.core50 import load_core50
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.first_release import first_release_table
from avalanche_ssocl.data.folders import folder_table
from avalanche_ssocl.data.gtsrb import load_gtsrb
from avalanche_ssocl.data.imagenet import load_imagenet, load_imagenet100, load_tiny_imagenet
from avalanche_ssocl.data.listing import holds_only_videos
from avalanche_ssocl.data.pairs import load_pair
from avalanche_ssocl.data.places import load_places365
from avalanche_ssocl.data.sheet import SHEET_SUFFIXES, sheet_table
from avalanche_ssocl.data.synthetic import synthetic_data
from avalanche_ssocl.data.table import Table, open_table
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most
from avalanche_ssocl.runtime.formats import RESULT_FORMAT
from avalanche_ssocl.runtime.names import printable
from avalanche_ssocl.runtime.plugging import import_reference, is_reference
from avalanche_ssocl.views.framing import CENTRE, Framing, as_framing

DATASETS: dict[str, Callable[[Path, int | None, Framing | None], ImageData]] = {
    "cifar10": load_cifar10,
    "cifar100": load_cifar100,
    "imagenet": load_imagenet,
    "imagenet100": load_imagenet100,
    "tinyimagenet": load_tiny_imagenet,
    "gtsrb": load_gtsrb,
    "core50": load_core50,
    "core50-objects": partial(load_core50, objects=True),
    "places365": load_places365,
    "synthetic": lambda root, size, framing: synthetic_data(size=size or 32),
}
_PUBLISHED_COPIES = 0.01
"""A published dataset is used as it is, though a few of its images may be repeated."""


def _is_function(data: Any) -> bool:
    return is_reference(data) and not Path(data).exists()


def is_video(data: Any) -> bool:
    """Whether ``data`` names a file other than a list of labels, or a folder of videos."""
    if not isinstance(data, str | Path) or data in DATASETS:
        return False
    path = Path(data).expanduser()
    if path.is_dir():
        return holds_only_videos(path)
    return path.is_file() and path.suffix.lower() not in SHEET_SUFFIXES


def _read_table(path: Path, unlabelled: bool, first_release: bool) -> Table:
    if path.is_dir():
        folder = path.resolve()
        return first_release_table(folder) if first_release else folder_table(folder, unlabelled)
    if path.is_file() and path.suffix.lower() in SHEET_SUFFIXES:
        return sheet_table(path.absolute(), unlabelled)
    raise FileNotFoundError(
        f"{str(path)!r} is not a folder, a CSV file or a dataset name ({', '.join(DATASETS)})"
    )


def load_data(
    data: Any,
    root: str | Path | None = None,
    image_size: int | None = None,
    framing: Framing | str | None = None,
    unlabelled: bool = False,
    first_release: bool = False,
) -> ImageData:
    """Open a dataset without loading its images.

    Args:
        data: A name in `DATASETS`, a folder, a CSV file, a pair of train and test datasets, or
            ``package.module:function`` for a function that returns a pair. It gets any ``root``.
        root: Where a named dataset lies. By default ``~/.avalanche/data/NAME``.
        image_size: The side of the squares that images are scaled to.
        framing: How they are made square. By default a named dataset's rule, or the whole frame.
        unlabelled: Take every image in order, and read no labels.
        first_release: Follow 0.1.0's rules, for a run that it began; see `first_release`.
    """
    at_least(1, image_size=image_size)
    at_most(LIMITS["image_size"], image_size=image_size)
    framing = as_framing(framing)
    if _is_function(data):
        make = import_reference(data)
        made = make() if root is None else make(root)
        found = load_data(made, None, image_size, framing, unlabelled)
        return replace(found, name=data)
    is_named = isinstance(data, str) and data in DATASETS
    if unlabelled and (is_named or isinstance(data, ImageData)):
        raise ValueError("unlabelled applies to a folder, a CSV file or a pair of datasets")
    if isinstance(data, ImageData):
        return data
    if first_release and not is_named:
        framing = framing or CENTRE
    if isinstance(data, list | tuple) and len(data) == 2:
        pair = load_pair(data[0], data[1], image_size, framing, unlabelled)
        return replace(pair, independent=first_release)
    if is_named:
        default = Path("~/.avalanche/data") / data.removesuffix("-objects")
        found = DATASETS[data](Path(root or default).expanduser(), image_size, framing)
        for split in filter(None, (found.train, found.test)):
            split.source.tolerated_copies = _PUBLISHED_COPIES
    elif not isinstance(data, str | Path):
        raise ValueError(
            "data must be a dataset name, a folder, a CSV file or a pair of train and test datasets"
        )
    elif root is not None:
        raise FileNotFoundError(
            f"{str(data)!r} is not a dataset name, as root requires ({', '.join(DATASETS)})"
        )
    else:
        path = Path(data).expanduser()
        table = _read_table(path, unlabelled, first_release)
        found = open_table(printable(path.resolve().name), table, image_size, framing)
    found = replace(found, independent=True) if first_release else found
    keeps_its_test = found.test is not None and (is_named or first_release)
    if keeps_its_test:
        return found
    return replace(found.with_fair_test(), spare_test=found.test is None and not is_named)


def describe(
    data: Any, root: str | Path | None, digest: str | None, first_release: bool
) -> dict[str, Any]:
    """The entries of ``config.json`` that say where a run's data was, and what it held."""

    def absolute(path: str | Path) -> str:
        return str(Path(path).expanduser().resolve())

    if isinstance(data, str | Path):
        name = data if data in DATASETS or _is_function(data) else absolute(data)
    else:
        name = data.name if isinstance(data, ImageData) else "dataset"
    entries = {"data": name, "root": root and absolute(root), "data_digest": digest}
    return entries if first_release else entries | {"format": RESULT_FORMAT}
