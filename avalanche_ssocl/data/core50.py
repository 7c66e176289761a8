"""CORe50 (Lomonaco and Maltoni 2017): clips of 50 objects in 10 categories."""

from dataclasses import replace
from pathlib import Path

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.listing import image_files
from avalanche_ssocl.data.table import Row, Table, open_table
from avalanche_ssocl.views.framing import Framing

CATEGORIES = ["plug_adapter", "mobile_phone", "scissor", "light_bulb", "can"]
CATEGORIES += ["glass", "ball", "marker", "cup", "remote_control"]
OBJECTS = [f"{category}{number}" for category in CATEGORIES for number in range(1, 6)]
TEST_SESSIONS = (3, 7, 10)


def load_core50(
    root: Path, size: int | None, framing: Framing | None, objects: bool = False
) -> ImageData:
    """Label by category, or by object. Labels come from the ``o<N>`` folder names."""
    candidates = (root / "core50_128x128", root / "core50_350x350", root / "core50_32x32", root)
    base = next((folder for folder in candidates if any(folder.glob("s*/o[0-9]*"))), root)
    rows = []
    for session in range(1, 12):
        split = "test" if session in TEST_SESSIONS else "train"
        for index, name in enumerate(OBJECTS):
            if (clip := base / f"s{session}" / f"o{index + 1}").is_dir():
                label = name if objects else CATEGORIES[index // 5]
                rows += [Row(path, label, split, str(clip)) for path in image_files(clip)]
    if {row.split for row in rows} != {"train", "test"}:
        raise FileNotFoundError(
            f"CORe50 is not in {root}: expected core50_128x128/s1/o1/C_01_01_000.png and more, with"
            " recordings s3, s7 and s10 for testing. Get it from https://vlomonaco.github.io/core50/"
        )
    name, classes = ("core50-objects", OBJECTS) if objects else ("core50", CATEGORIES)
    return replace(open_table(name, Table(rows, classes), size, framing), shuffle_frames=False)
