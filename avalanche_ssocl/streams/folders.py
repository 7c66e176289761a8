"""Class folders, and flat folders without labels."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from avalanche_ssocl.runtime.names import natural
from avalanche_ssocl.streams.data import ImageData
from avalanche_ssocl.streams.files import EXTENSIONS, FileSource, image_files, subfolders
from avalanche_ssocl.streams.images import UNLABELLED, ImageSet

log = logging.getLogger(__name__)

TEST_NAMES = ("test", "val", "valid", "validation")
FilesByClass = Mapping[str, Sequence[str]]


def files_by_class(folder: Path) -> dict[str, list[str]]:
    """The image files in each subfolder that has any."""
    found = {unicodedata.normalize("NFC", sub.name): image_files(sub) for sub in subfolders(folder)}
    return {name: files for name, files in found.items() if files}


def labelled_files(
    files: FilesByClass, classes: Sequence[str], size: int | None, crop: float
) -> ImageSet:
    """Files as an image set. A label is a place in ``classes``, whichever of them are present."""
    paths = [path for name in classes for path in files.get(name, ())]
    labels = [label for label, name in enumerate(classes) for _ in files.get(name, ())]
    return ImageSet(FileSource(paths, labels, size, crop))


def from_class_files(
    name: str,
    train: FilesByClass,
    test: FilesByClass,
    size: int | None,
    crop: float,
    classes: Sequence[str] | None = None,
) -> ImageData:
    """Both splits under one list of classes. Without a test split, a fifth is held out."""
    classes = list(classes or sorted({*train, *test}, key=natural))
    data = ImageData(name, labelled_files(train, classes, size, crop), None, classes)
    if any(test.get(class_) for class_ in classes):
        tests = labelled_files(test, classes, data.image_size, crop)
        return ImageData(name, data.train, tests, classes)
    log.info("%s has no test or val split: holding out a fifth of each class", name)
    return data.hold_out(len(data.train) // 5) if len(data.train) >= 5 else data


def unlabelled_files(folder: Path, size: int | None, crop: float = 1.0) -> ImageSet:
    """Every image under ``folder``, in natural order."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}")
    if not (paths := image_files(folder)):
        raise FileNotFoundError(f"{folder} holds no images ({', '.join(EXTENSIONS)})")
    return ImageSet(FileSource(paths, [UNLABELLED] * len(paths), size, crop))


def split_folders(root: Path) -> tuple[Path | None, list[Path]]:
    """The ``train`` folder in ``root``, and the folders that could be its test split."""
    inside = {folder.name.lower(): folder for folder in subfolders(root)} if root.is_dir() else {}
    return inside.get("train"), [inside[name] for name in TEST_NAMES if name in inside]


def load_folder(root: Path, size: int | None, crop: float = 1.0) -> ImageData:
    """``train/CLASS/`` with ``test/CLASS/``; bare ``CLASS/`` folders; or images with no classes."""
    train_folder, test_folders = split_folders(root)
    source = train_folder or root
    # A class may be called "train", as in CIFAR-100: then it holds images and has many siblings.
    if train_folder and not subfolders(train_folder) and not test_folders:
        source = root if len(subfolders(root)) > 1 else source
    train = files_by_class(source) if source.is_dir() else {}
    if not train:
        return ImageData(root.name, unlabelled_files(source, size, crop))
    if loose := image_files(source, deep=False):
        if len(loose) > sum(map(len, train.values())):
            raise ValueError(
                f"{source} has both class folders and {len(loose)} loose images: keep one kind"
            )
        log.warning("ignoring %d images outside class folders, such as %s", len(loose), loose[0])
    tests = map(files_by_class, test_folders if source != root else ())
    return from_class_files(root.name, train, next(filter(None, tests), {}), size, crop)
