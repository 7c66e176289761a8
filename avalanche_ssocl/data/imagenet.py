"""ImageNet-1k, its 100-class subsets (Deng et al. 2009) and Tiny ImageNet (Le and Yang 2015)."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from avalanche_ssocl.data.dataset import ImageData, fixed_shuffle
from avalanche_ssocl.data.folders import folder_table, split_folders
from avalanche_ssocl.data.listing import image_files, subfolders
from avalanche_ssocl.data.lists import read_rows
from avalanche_ssocl.data.table import Table, class_rows, open_table
from avalanche_ssocl.views.framing import CENTRE, IMAGENET_CROP, Framing

CLASS_LIST = "imagenet100.txt"
_DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"


def _folders(root: Path) -> tuple[Path, Path]:
    train, tests = split_folders(root)
    # The publisher's test split has no labels, so val comes first.
    tests.sort(key=lambda folder: folder.name.lower() == "test")
    if train is None or not subfolders(train) or not tests:
        raise FileNotFoundError(
            f"ImageNet is not in {root}: expected train/WNID/*.JPEG, and val/WNID/*.JPEG or a flat"
            f" val/ beside {_DEVKIT}. Get ILSVRC2012 from https://image-net.org/download.php"
        )
    return train, tests[0]


def _validation_files(root: Path, folder: Path, classes: list[str]) -> dict[str, list[str]]:
    if subfolders(folder):
        return {name: image_files(folder / name) for name in classes if (folder / name).is_dir()}
    from torchvision.datasets.imagenet import load_meta_file, parse_devkit_archive  # It is slow.

    try:
        if not (root / "meta.bin").exists():
            parse_devkit_archive(root)
        wnids = load_meta_file(root)[1]
    except RuntimeError as error:
        raise FileNotFoundError(
            f"{folder} has no class folders, so its labels must come from {root / _DEVKIT}: get it"
            " from https://image-net.org/download.php"
        ) from error
    files = defaultdict(list)
    for path in image_files(folder):
        files[wnids[int(Path(path).stem.rpartition("_")[2]) - 1]].append(path)
    return files


def open_photographs(
    name: str, table: Table, size: int | None, framing: Framing | None
) -> ImageData:
    """Open ImageNet or Places by their usual rule: 224 px, cut from a short side of 256."""
    data = open_table(name, table, size or 224, framing or (CENTRE if size else IMAGENET_CROP))
    return replace(data, independent=True)


def _load(
    name: str, root: Path, classes: list[str], size: int | None, framing: Framing | None
) -> ImageData:
    train_folder, test_folder = _folders(root)
    train = {wnid: image_files(train_folder / wnid) for wnid in classes}
    test = _validation_files(root, test_folder, classes)
    table = Table(class_rows(train, "train") + class_rows(test, "test"), classes)
    return open_photographs(name, table, size, framing)


def load_imagenet(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """All classes, in WNID order."""
    return _load("imagenet", root, [f.name for f in subfolders(_folders(root)[0])], size, framing)


def load_imagenet100(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """The classes in ``root/imagenet100.txt``, or else a fixed random 100 of those present.

    They are streamed in groups of ten, with 12,000 images from each group.
    """
    present = [folder.name for folder in subfolders(_folders(root)[0])]
    if (root / CLASS_LIST).exists():
        classes = [fields[0] for fields in read_rows(root / CLASS_LIST)]
        if absent := [name for name in classes if name not in present]:
            raise FileNotFoundError(
                f"{CLASS_LIST} lists {absent[0]!r}, which is not in {root}/train"
            )
        if not classes or len(set(classes)) < len(classes):
            raise ValueError(f"{root / CLASS_LIST} must list each class once")
    else:
        classes = [present[i] for i in fixed_shuffle(len(present), 3)[:100].sort().values]
    data = _load("imagenet100", root, classes, size, framing)
    return replace(data, groups=[label // 10 for label in range(len(classes))], group_size=12_000)


def load_tiny_imagenet(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """Every class that is present, tested on ``val``: the publisher's ``test`` has no labels."""
    root = root / "tiny-imagenet-200" if (root / "tiny-imagenet-200").is_dir() else root
    if not all(split_folders(root)):
        raise FileNotFoundError(
            f"Tiny ImageNet is not in {root}: expected tiny-imagenet-200/train/WNID/images/*.JPEG"
            " and val/val_annotations.txt, or train/CLASS/ and val/CLASS/. Get it from"
            " http://cs231n.stanford.edu/tiny-imagenet-200.zip"
        )
    return replace(open_table("tinyimagenet", folder_table(root), size, framing), independent=True)
