"""Running a frozen encoder once per image."""

import functools
import hashlib
import logging
import os
import secrets
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from avalanche_ssocl.runtime.compat import edit_count
from avalanche_ssocl.runtime.files import tensor_bytes

log = logging.getLogger(__name__)

CACHE_BYTES = 4 * 2**30
_PAGE_BYTES = 8192
"""A row is stored within one page if it fits, and a larger page would leave half of it empty."""
_LARGEST_PAGE_BYTES = 65536
_TABLE = "features (key BLOB PRIMARY KEY, value BLOB)"
_CHECKSUM_BYTES = 4
_DROPPED_PREFIXES = 16
"""A full cache drops the keys that start with so many of the 256 values of a byte."""


def weights_digest(module: nn.Module) -> bytes:
    """A hash of the parameters and buffers alone, which no library upgrade changes."""
    digest = hashlib.sha256()
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor_bytes(tensor))
    return digest.digest()


class Fingerprint:
    """A hash of a module's layers and weights, recomputed only when a quick summary changes."""

    def __init__(self) -> None:
        self._summary: object = None
        self._digest = b""

    def __call__(self, module: nn.Module) -> bytes:
        tensors = [t.detach() for t in (*module.parameters(), *module.buffers())]
        sums = torch.stack([t.sum().float() for t in tensors]).tolist() if tensors else []
        summary = (sums, [(t.data_ptr(), edit_count(t)) for t in tensors])
        if summary != self._summary:
            digest = hashlib.sha256(repr(module).encode() + weights_digest(module))
            self._summary, self._digest = summary, digest.digest()
        return self._digest


def default_cache_path() -> Path:
    """Where the command line keeps features."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "avalanche-ssocl" / "features.sqlite"


def _may_write(path: Path) -> bool:
    """Whether ``path`` is free, or is a cache of ours. SQLite's first page spells out the table."""
    if path == default_cache_path() or not path.exists():
        return True
    with path.open("rb") as file:
        first_page = file.read(_LARGEST_PAGE_BYTES)
    return not first_page or _TABLE.encode() in first_page


def _connect(path: Path | None) -> sqlite3.Connection:
    database = sqlite3.connect(path or "", timeout=60, check_same_thread=False)
    database.executescript(
        f"PRAGMA page_size = {_PAGE_BYTES}; CREATE TABLE IF NOT EXISTS {_TABLE};"
    )
    (page_bytes,) = database.execute("PRAGMA page_size").fetchone()  # A file keeps its own.
    database.execute(f"PRAGMA max_page_count = {CACHE_BYTES // page_bytes}")
    return database


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    """As opposed to a file that is full, read-only, or locked by another run."""
    return not isinstance(error, sqlite3.OperationalError) or "file format" in str(error)


def _sealed(key: bytes, values: bytes) -> bytes:
    """``values`` behind a checksum, since SQLite does not notice damage inside a value."""
    return zlib.crc32(key + values).to_bytes(_CHECKSUM_BYTES, "little") + values


class FeatureCache:
    """Features in SQLite, found by a hash of the encoder and of the image's pixels.

    File names play no part, so a changed file, weight or preprocessing step is always a miss. At
    4 GiB, or on a full disk, rows chosen at random make way. A damaged cache is rebuilt.

    Args:
        path: The database file. Without one, or if it names a file that is not a cache of ours, a
            temporary file that goes with the process.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = None if path is None else Path(path)
        if self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not _may_write(self.path):
                log.warning("%s is not a feature cache: using a temporary one", path)
                self.path = None
        try:
            self._database = _connect(self.path)
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise OSError(f"cannot use the feature cache {path}: {error}") from error
            self._rebuild()

    def __reduce__(self) -> tuple[object, ...]:
        return (shared_cache, ()) if self.path is None else (FeatureCache, (self.path,))

    def _rebuild(self) -> None:
        log.warning("the feature cache %s is damaged: rebuilding it", self.path)
        if self.path is not None:
            self.path.unlink(missing_ok=True)
        self._database = _connect(self.path)

    def _execute(self, statement: str, rows: list[tuple[bytes, ...]]) -> list[Any]:
        """The first result for each row of arguments, or ``None``s if the cache cannot serve."""
        try:
            with self._database:
                return [self._database.execute(statement, row).fetchone() for row in rows]
        except sqlite3.DatabaseError as error:
            if _is_damage(error):
                self._database.close()
                self._rebuild()
            elif "is full" in str(error):
                self._make_room()
        return [None] * len(rows)

    def _make_room(self) -> None:
        """Drop a share of the rows. Keys are hashes, so a range of them is a random sample.

        Dropping the oldest would leave no hits at all for a dataset that outgrows the cache.
        """
        first = secrets.randbelow(256 // _DROPPED_PREFIXES) * _DROPPED_PREFIXES
        bounds = bytes([first]), bytes([first + _DROPPED_PREFIXES - 1]) + b"\xff" * 32
        with suppress(sqlite3.DatabaseError), self._database:
            self._database.execute("DELETE FROM features WHERE key BETWEEN ? AND ?", bounds)

    def _look_up(self, keys: list[bytes]) -> dict[bytes, bytes]:
        query = "SELECT CAST(value AS BLOB) FROM features WHERE key = ?"
        intact = {}
        for key, row in zip(keys, self._execute(query, [(key,) for key in keys]), strict=True):
            stored = (row[0] if row else None) or b""
            values = stored[_CHECKSUM_BYTES:]
            if stored == _sealed(key, values):
                intact[key] = values
        return intact

    def through(self, key: bytes, encode: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """``encode(images)`` as float32 on the CPU, computing only the rows not yet stored."""
        keys, images = [], images.cpu()
        for image in images:
            digest = hashlib.sha256(key + f"{image.shape}{image.dtype}".encode())
            digest.update(tensor_bytes(image))
            keys.append(digest.digest())
        found = self._look_up(keys)
        if missing := [index for index, each in enumerate(keys) if each not in found]:
            computed = encode(images[missing]).float().cpu().numpy()
            new = {keys[index]: row.tobytes() for index, row in zip(missing, computed, strict=True)}
            rows = [(each, _sealed(each, values)) for each, values in new.items()]
            self._execute("INSERT OR REPLACE INTO features VALUES (?, ?)", list(rows))
            found |= new
        return torch.from_numpy(np.stack([np.frombuffer(found[each], np.float32) for each in keys]))


@functools.cache
def shared_cache() -> FeatureCache:
    """The temporary cache that this process's strategies share by default."""
    return FeatureCache()
