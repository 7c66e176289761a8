"""Running a frozen encoder once per image."""

import functools
import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

CACHE_BYTES = 4 * 2**30
_PAGE_BYTES = 16384


def _raw(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def weights_digest(module: nn.Module) -> bytes:
    """A hash of the parameters and buffers alone, which no library upgrade changes."""
    digest = hashlib.sha256()
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(_raw(tensor))
    return digest.digest()


class Fingerprint:
    """A hash of a module's layers and weights, recomputed only when a quick summary changes."""

    def __init__(self) -> None:
        self._summary: object = None
        self._digest = b""

    def __call__(self, module: nn.Module) -> bytes:
        tensors = [t.detach() for t in (*module.parameters(), *module.buffers())]
        sums = torch.stack([t.sum().float().cpu() for t in tensors]).tolist() if tensors else []
        summary = (sums, [(t.data_ptr(), t._version) for t in tensors])
        if summary != self._summary:
            digest = hashlib.sha256(repr(module).encode() + weights_digest(module))
            self._summary, self._digest = summary, digest.digest()
        return self._digest


class FeatureCache:
    """Features in SQLite, found by a hash of the encoder and of the image's pixels.

    File names play no part, so a changed file, weight or preprocessing step is always a miss. At
    4 GiB, or on a full disk, the cache stops growing.

    Args:
        path: The database file. Without one, a temporary file that goes with the process.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = path
        try:
            if path is not None:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path or "", timeout=60, check_same_thread=False)
            self._database.executescript(
                f"PRAGMA page_size = {_PAGE_BYTES};"
                f"PRAGMA max_page_count = {CACHE_BYTES // _PAGE_BYTES};"
                "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB);"
            )
        except sqlite3.Error as error:
            raise OSError(f"cannot use the feature cache {path}: {error}") from error

    def __reduce__(self) -> tuple[object, ...]:
        return (shared_cache, ()) if self.path is None else (FeatureCache, (self.path,))

    def through(self, key: bytes, encode: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """``encode(images)`` as float32 on the CPU, computing only the rows not yet stored."""
        keys = []
        for image in images.cpu():
            digest = hashlib.sha256(key + f"{image.shape}{image.dtype}".encode())
            digest.update(_raw(image))
            keys.append(digest.digest())
        query = "SELECT value FROM features WHERE key = ?"
        rows = [(self._database.execute(query, (k,)).fetchone() or [None])[0] for k in keys]
        if missing := [index for index, row in enumerate(rows) if row is None]:
            computed = encode(images[missing]).float().cpu().numpy()
            for index, row in zip(missing, computed, strict=True):
                rows[index] = row.tobytes()
            with suppress(sqlite3.OperationalError), self._database:
                self._database.executemany(
                    "INSERT OR IGNORE INTO features VALUES (?, ?)",
                    [(keys[index], rows[index]) for index in missing],
                )
        return torch.from_numpy(np.stack([np.frombuffer(row, np.float32) for row in rows]))


@functools.cache
def shared_cache() -> FeatureCache:
    """The temporary cache that this process's strategies share by default."""
    return FeatureCache()
