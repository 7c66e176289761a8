"""Places-365 (Zhou et al. 2017)."""

from collections import defaultdict
from pathlib import Path

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.folders import folder_table, split_folders
from avalanche_ssocl.data.imagenet import open_photographs
from avalanche_ssocl.data.listing import scan
from avalanche_ssocl.data.lists import read_rows
from avalanche_ssocl.data.table import Table, class_rows
from avalanche_ssocl.views.framing import Framing

_TRAIN = ("data_256_standard", "data_256", "data_large_standard", "data_large")
_VALIDATION = ("val_256", "val_large")


def _numbered(path: Path) -> list[tuple[str, int]]:
    rows = read_rows(path)
    if bad := [row for row in rows if len(row) != 2 or not row[1].isdigit()]:
        raise ValueError(f"{path}: expected a name and a number, got {' '.join(bad[0])!r}")
    return [(name, int(number)) for name, number in rows]


def load_places365(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """From the publisher's archives and lists, or from its train/ and val/ class folders."""
    if split_folders(root)[0]:
        return open_photographs("places365", folder_table(root), size, framing)
    folders = [
        next((root / name for name in names if (root / name).is_dir()), None)
        for names in (_TRAIN, _VALIDATION)
    ]
    lists = root / "categories_places365.txt", root / "places365_val.txt"
    if folders[0] is None or folders[1] is None or not all(path.exists() for path in lists):
        raise FileNotFoundError(
            f"Places-365 is not in {root}: expected data_256/a/airfield/*.jpg, val_256/*.jpg,"
            " categories_places365.txt and places365_val.txt, or train/CLASS/ and val/CLASS/."
            " Get it from http://places2.csail.mit.edu/download.html"
        )
    categories = [name.strip("/") for name, _ in sorted(_numbered(lists[0]), key=lambda r: r[1])]
    classes = [category.partition("/")[2] for category in categories]
    train = {
        name: scan(folders[0] / category).images
        for name, category in zip(classes, categories, strict=True)
        if (folders[0] / category).is_dir()
    }
    test = defaultdict(list)
    for file, label in _numbered(lists[1]):
        test[classes[label]].append(str(folders[1] / file))
    table = Table(class_rows(train, "train") + class_rows(test, "test"), classes)
    return open_photographs("places365", table, size, framing)
