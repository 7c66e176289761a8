"""GTSRB (Stallkamp et al. 2012): video tracks of traffic signs in 43 classes."""

import csv
from dataclasses import replace
from pathlib import Path

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.folders import folder_table, split_folders
from avalanche_ssocl.data.listing import image_files, subfolders
from avalanche_ssocl.data.table import Row, Table, open_table
from avalanche_ssocl.views.framing import Framing

_TEST_LABELS = "GT-final_test.csv"
_SIZE = 32


def _publishers_table(root: Path) -> Table:
    base = root / "GTSRB" if (root / "GTSRB").is_dir() else root
    train, test = base / "Final_Training/Images", base / "Final_Test/Images"
    lists = [folder / _TEST_LABELS for folder in (root, base, test)]
    labels = next((path for path in lists if path.exists()), None)
    if not train.is_dir() or not test.is_dir() or labels is None:
        raise FileNotFoundError(
            f"GTSRB is not in {root}: expected GTSRB/Final_Training/Images/00000/*.ppm,"
            f" GTSRB/Final_Test/Images/*.ppm and {_TEST_LABELS}, or train/CLASS/ and test/CLASS/."
            " Get it from https://benchmark.ini.rub.de/gtsrb_dataset.html"
        )
    rows = [Row(path, folder.name) for folder in subfolders(train) for path in image_files(folder)]
    with labels.open(encoding="utf-8-sig", newline="") as file:
        for line in csv.DictReader(file, delimiter=";"):
            rows.append(Row(str(test / line["Filename"]), line["ClassId"], "test"))
    return Table(rows)


def load_gtsrb(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """From the publisher's archives, or from class folders. A file is named ``TRACK_FRAME``."""
    table = folder_table(root) if split_folders(root)[0] else _publishers_table(root)
    table.rows = [row._replace(clip=row.path.rpartition("_")[0]) for row in table.rows]
    return replace(open_table("gtsrb", table, size or _SIZE, framing), shuffle_frames=False)
