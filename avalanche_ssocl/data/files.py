"""Image files as a source."""

import logging
import statistics
import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from avalanche_ssocl.data.content import bytes_hashed, file_key, file_size
from avalanche_ssocl.data.decoding import UndecodableError, read_pixels
from avalanche_ssocl.data.images import Batch, Source, evenly_spread
from avalanche_ssocl.runtime.console import Forgiving, is_first_rank
from avalanche_ssocl.views.depth import WhiteLevel
from avalanche_ssocl.views.framing import SMALL_IMAGE, Framing, fit

log = logging.getLogger(__name__)

_SAMPLE = 64
"""The files that are opened at once, to find the usual size and the white level."""
_NAMED_IN_LOG = 10
_QUIET_SECONDS = 10
_MOST_HASHED_FILES = 100_000
_MOST_HASHED_BYTES = 2**31
_SIGNATURE_SAMPLE = 500
MOST_KEPT_BYTES = 2**28
"""Files whose pixels all fit in this are decoded only once. CIFAR's take 147 MiB."""


class _Decoded(dict[tuple[int, int, Framing], np.ndarray]):
    """Images by row, side and framing. A pickle or a deep copy leaves them out."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Decoded, ()


def _channels_first(path: str, size: int | None, white: WhiteLevel) -> np.ndarray:
    """One file as uint8 ``(3, H, W)``, or ``(1, H, W)`` if it is deep grey."""
    pixels = read_pixels(path, size)
    try:
        return np.atleast_3d(white.eight_bit(pixels)).transpose(2, 0, 1)
    except ValueError as error:
        raise UndecodableError(str(error)) from None


def decode(path: str) -> Tensor:
    """One file as an upright ``(3, H, W)`` uint8 image. See `read_pixels`."""
    return torch.from_numpy(_channels_first(path, None, WhiteLevel())).expand(3, -1, -1)


class FileSource(Source):
    """Files, decoded on demand. One that cannot be decoded is skipped and noted.

    Without a ``size``, small images keep their usual short side and others become 64 px.

    Args:
        like: The training files, if these are test files. They share a size and a white level.
    """

    threaded = True

    def __init__(
        self,
        paths: Sequence[str],
        labels: Sequence[int],
        size: int | None,
        framing: Framing | None = None,
        like: "FileSource | None" = None,
    ) -> None:
        super().__init__(torch.tensor(labels, dtype=torch.long), size, framing)
        self.paths = paths
        self.white: WhiteLevel = like.white if like else WhiteLevel()
        self._keys = torch.zeros(len(paths), dtype=torch.long)
        self._sizes = torch.full((len(paths),), -1)
        self._decoded = _Decoded()
        sides = []
        sample = [paths[row] for row in evenly_spread(len(paths), _SAMPLE)]
        for path in sample:
            try:
                pixels = read_pixels(path, SMALL_IMAGE)
                self.white.observe(pixels)
                sides.append(min(pixels.shape[:2]))
            except (UndecodableError, ValueError) as error:
                self._skip(path, error)
        require_mostly_readable(self.skipped, len(sample))
        self.usual_size = (
            like.usual_size if like else min(SMALL_IMAGE, statistics.median_high(sides))
        )

    def _skip(self, path: str, error: Exception) -> None:
        if path not in self.skipped and len(self.skipped) < _NAMED_IN_LOG:
            log.warning("skipping %s: %s", path, error)
        self.skipped[path] = str(error)

    def keys(self, rows: Tensor) -> Tensor:
        """Each file is hashed once. Zero marks those that have not been."""
        missing = rows[self._keys[rows] == 0]
        progress = tqdm(
            missing.tolist(),
            "identifying files",
            delay=_QUIET_SECONDS,
            file=Forgiving(sys.stderr),
            mininterval=1,
            leave=False,
            disable=not is_first_rank(),
        )
        keys = [file_key(self.paths[row]) for row in progress]
        self._keys[missing] = torch.tensor(keys, dtype=torch.long)
        return self._keys[rows]

    def sizes(self, rows: Tensor) -> Tensor:
        """Each file's length in bytes."""
        missing = rows[self._sizes[rows] < 0]
        sizes = [file_size(self.paths[row]) for row in missing.tolist()]
        self._sizes[missing] = torch.tensor(sizes, dtype=torch.long)
        return self._sizes[rows]

    def is_small(self, rows: Tensor) -> bool:
        """Whether all of these files can be hashed without holding up the start of a run."""
        if len(rows) > _MOST_HASHED_FILES:
            return False
        paths = (self.paths[row] for row in rows.tolist())
        return sum(map(bytes_hashed, paths, self.sizes(rows).tolist())) <= _MOST_HASHED_BYTES

    def signature(self, rows: Tensor) -> Tensor:
        """Too many files to hash are known by all of their sizes, and the hashes of a sample."""
        if self.is_small(rows):
            return self.keys(rows)
        sample = rows[evenly_spread(len(rows), _SIGNATURE_SAMPLE)]
        return torch.cat([self.sizes(rows), self.keys(sample)])

    def _image(self, row: int, side: int) -> np.ndarray:
        """One file as a uint8 square, channels first."""
        key = row, side, self.frame
        if key in self._decoded:
            return self._decoded[key]
        image = _channels_first(self.paths[row], side, self.white)
        if image.shape[1:] != (side, side):
            image = fit(torch.from_numpy(image)[None], side, self.frame).numpy()[0]
        if len(self.paths) * 3 * side**2 <= MOST_KEPT_BYTES:
            self._decoded[key] = image.copy()  # A view could keep a larger image alive.
        return image

    def read(self, rows: Tensor) -> Batch:
        side = self.side
        assert side is not None
        images = np.empty((len(rows), 3, side, side), dtype=np.uint8)
        kept: list[int] = []
        for row in rows.tolist():
            try:
                images[len(kept)] = self._image(row, side)
            except UndecodableError as error:
                self._skip(self.paths[row], error)
                continue
            kept.append(row)
        require_mostly_readable(self.skipped, len(self.paths))
        return self.batch(torch.from_numpy(images[: len(kept)]), rows.new_tensor(kept))


def require_mostly_readable(skipped: dict[str, str], tried: int) -> None:
    """Refuse data of which more than half was skipped."""
    if 2 * len(skipped) > tried:
        path, reason = next(iter(skipped.items()))
        raise ValueError(
            f"most images are unreadable ({len(skipped)} of {tried}), such as {path}: {reason}"
        )
