"""Sparing a large CPU update a page fault for every 4 KiB of activations.

torch's own ``THP_MEM_ALLOC_ENABLE`` does this too, but is read before a library can set it.
"""

import ctypes
import mmap
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_LARGEST_REUSED = 32 * 2**20
_WORTHWHILE = 2**30


@contextmanager
def huge_page_heap(size: int) -> Iterator[None]:
    """Serve about ``size`` bytes of tensors from huge pages, and give them back at the end.

    glibc otherwise maps each tensor above 32 MiB afresh in small pages, which takes a third of the
    time. Afterwards its thresholds stay at the values that it would have risen to by itself.
    """
    if _GLIBC is None or size < _WORTHWHILE:
        yield
        return
    finished = threading.Event()

    def give_back() -> None:
        """Holes in the heap would otherwise add 40% to the peak."""
        while not finished.wait(0.05):
            _GLIBC.malloc_trim(ctypes.c_size_t(size))

    threading.Thread(target=give_back, daemon=True).start()
    _GLIBC.mallopt(_MMAP_MAX, 0)
    _GLIBC.mallopt(_TRIM_THRESHOLD, -1)
    try:
        _GLIBC.valloc.restype, length = ctypes.c_void_p, ctypes.c_size_t(size)
        if block := ctypes.c_void_p(_GLIBC.valloc(length)):  # Address space alone, until used.
            _GLIBC.madvise(block, length, mmap.MADV_HUGEPAGE)
            _GLIBC.free(block)
        yield
    finally:
        finished.set()
        _GLIBC.mallopt(_MMAP_MAX, 65536)
        _GLIBC.mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
        _GLIBC.malloc_trim(0)
