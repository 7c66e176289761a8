"""CORe50 (Lomonaco and Maltoni 2017): clips of 50 objects in 10 categories."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch

from avalanche_ssocl.streams.data import ImageData
from avalanche_ssocl.streams.files import FileSource, image_files
from avalanche_ssocl.streams.folders import from_class_files

CATEGORIES = ["plug_adapter", "mobile_phone", "scissor", "light_bulb", "can"]
CATEGORIES += ["glass", "ball", "marker", "cup", "remote_control"]
OBJECTS = [f"{category}{number}" for category in CATEGORIES for number in range(1, 6)]
TEST_SESSIONS = (3, 7, 10)


def load_core50(root: Path, size: int | None, crop: float, objects: bool = False) -> ImageData:
    """Label by category, or by object. Labels come from the ``o<N>`` folder names."""
    candidates = (root / "core50_128x128", root / "core50_350x350", root / "core50_32x32", root)
    base = next((folder for folder in candidates if any(folder.glob("s*/o[0-9]*"))), root)
    train: dict[str, list[str]] = defaultdict(list)
    test: dict[str, list[str]] = defaultdict(list)
    for session in range(1, 12):
        for index, name in enumerate(OBJECTS):
            if (clip := base / f"s{session}" / f"o{index + 1}").is_dir():
                split = test if session in TEST_SESSIONS else train
                split[name if objects else CATEGORIES[index // 5]] += image_files(clip)
    if not any(train.values()) or not any(test.values()):
        raise FileNotFoundError(
            f"CORe50 is not in {root}: expected core50_128x128/s1/o1/C_01_01_000.png and more, with"
            " recordings s3, s7 and s10 for testing. Get it from https://vlomonaco.github.io/core50/"
        )
    name, classes = ("core50-objects", OBJECTS) if objects else ("core50", CATEGORIES)
    data = from_class_files(name, train, test, size, crop, classes)
    assert isinstance(data.train.source, FileSource)
    numbers: dict[Path, int] = {}
    clips = [numbers.setdefault(Path(p).parent, len(numbers)) for p in data.train.source.paths]
    return replace(data, clips=torch.tensor(clips))
