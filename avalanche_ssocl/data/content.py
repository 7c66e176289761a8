"""Telling files apart by what they hold, without reading all of a large dataset."""

import hashlib
import os

from avalanche_ssocl.data.decoding import unavailable

_PIECE = 4096
_IMAGE_PIECES = 4
VIDEO_PIECES = 4096
_UNCOMPRESSED = (".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".tif", ".tiff")
_CHUNK = 2**20
_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def as_key(digest: bytes) -> int:
    """The start of a hash, as a number that fits a ``torch.long``."""
    return int.from_bytes(digest[:8], "little", signed=True)


def bytes_hashed(path: str, size: int) -> int:
    """How much of an image file of ``size`` bytes `file_key` reads."""
    return size if path.lower().endswith(_UNCOMPRESSED) else min(size, _IMAGE_PIECES * _PIECE)


def file_size(path: str) -> int:
    """A file's length in bytes."""
    try:
        return os.stat(path).st_size
    except OSError as error:
        raise unavailable(path, error) from error


def file_key(path: str, pieces: int = _IMAGE_PIECES) -> int:
    """A 64-bit hash of a file's content, whatever its name, place and dates.

    A large compressed file is known by its size and by evenly spread ``pieces``, since an edit
    changes its length or all that follows. Small and uncompressed files are read whole.
    """
    try:
        file = os.open(path, _FLAGS)  # Python's file objects would double the time.
        try:
            size = os.lseek(file, 0, os.SEEK_END)
            if size <= pieces * _PIECE or path.lower().endswith(_UNCOMPRESSED):
                length, starts = min(size, _CHUNK), list(range(0, size, _CHUNK))
            else:
                length = _PIECE
                starts = [(size - _PIECE) * index // (pieces - 1) for index in range(pieces)]
            digest = hashlib.sha256(size.to_bytes(8, "little"))
            for start in starts:
                os.lseek(file, start, os.SEEK_SET)
                digest.update(os.read(file, length))
        finally:
            os.close(file)
    except OSError as error:
        raise unavailable(path, error) from error
    return as_key(digest.digest())
