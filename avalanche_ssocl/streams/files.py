"""Image files: finding, ordering and decoding them."""

import copy
import logging
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.runtime.names import natural
from avalanche_ssocl.streams.images import Batch, Source
from avalanche_ssocl.views.pixels import fit
from avalanche_ssocl.views.recipes import SMALL_IMAGE

log = logging.getLogger(__name__)

_KINDS = "jpg jpeg jfif png webp bmp tif tiff gif ppm pgm avif"
EXTENSIONS = tuple(f".{kind}" for kind in _KINDS.split())
_SAMPLE = 64
_NAMED_IN_LOG = 10


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without hidden files and the clutter of archives and notebooks."""
    return [e for e in os.scandir(folder) if not e.name.startswith(".") and e.name != "__MACOSX"]


def subfolders(folder: str | Path) -> list[Path]:
    """The visible folders directly inside ``folder``, in natural order."""
    found = [Path(entry) for entry in _entries(folder) if entry.is_dir()]
    return sorted(found, key=lambda path: natural(path.name))


def image_files(folder: str | Path, deep: bool = True) -> list[str]:
    """The image files in ``folder``, and then in its subfolders, in natural order."""
    names = [e.name for e in _entries(folder) if e.name.lower().endswith(EXTENSIONS)]
    names.sort(key=lambda name: (natural(name.rpartition(".")[0]), name))
    files = [os.path.join(folder, name) for name in names]
    for subfolder in subfolders(folder) if deep else ():
        files += image_files(subfolder)
    return files


def decode(path: str) -> Tensor:
    """One file as an upright ``(3, H, W)`` uint8 image. OpenCV refuses more than 2^30 pixels."""
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error as error:
        too_large = "CV_IO_MAX_IMAGE" in str(error)
        raise OSError(
            "over the limit of 2^30 pixels" if too_large else "empty or damaged"
        ) from None
    if pixels is None:
        raise OSError("damaged, or not an image")
    return torch.from_numpy(pixels).permute(2, 0, 1)


class FileSource(Source):
    """Files, decoded on demand and fitted to ``size``. An unreadable one is skipped and noted.

    Without a ``size``, small images keep their usual short side and others become 64 px.
    """

    threaded = True

    def __init__(
        self, paths: Sequence[str], labels: Sequence[int], size: int | None, crop: float = 1.0
    ) -> None:
        super().__init__(torch.tensor(labels, dtype=torch.long))
        self.paths, self.crop = paths, crop
        rows = torch.linspace(0, len(paths) - 1, min(_SAMPLE, len(paths))).long().tolist()
        sides = [min(image.shape[1:]) for row in rows if (image := self._decode(row)) is not None]
        self._require_mostly_readable(len(rows))
        self._chosen = size is not None
        self.size = size or min(SMALL_IMAGE, statistics.median_high(sides))

    def serving(self, raw: bool, size: int | None, crop: float) -> Source:
        """An encoder gets the files at its own size, not enlarged from the default one."""
        if self._chosen or size is None or size == self.size:
            return self
        resized = copy.copy(self)
        resized.size, resized.crop = size, crop
        return resized

    def _decode(self, row: int) -> Tensor | None:
        path = self.paths[row]
        try:
            return decode(path)
        except OSError as error:
            if path not in self.skipped and len(self.skipped) < _NAMED_IN_LOG:
                log.warning("skipping %s: %s", path, error)
            self.skipped[path] = str(error)
            return None

    def _require_mostly_readable(self, tried: int) -> None:
        if 2 * len(self.skipped) > tried:
            path, reason = next(iter(self.skipped.items()))
            raise ValueError(
                f"most images are unreadable ({len(self.skipped)} of {tried}), such as {path}:"
                f" {reason}"
            )

    def read(self, rows: Tensor) -> Batch:
        images = np.empty((len(rows), 3, self.size, self.size), dtype=np.uint8)
        kept: list[int] = []
        for row in rows.tolist():
            if (image := self._decode(row)) is not None:
                images[len(kept)] = fit(image[None], self.size, self.crop).numpy()[0]
                kept.append(row)
        self._require_mostly_readable(len(self.paths))
        return self.batch(torch.from_numpy(images[: len(kept)]), rows.new_tensor(kept))
