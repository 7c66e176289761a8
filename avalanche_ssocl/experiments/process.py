"""A process that runs one command: its messages, its signals and its exit status."""

import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable

from avalanche_ssocl.runtime.console import Forgiving, is_first_rank
from avalanche_ssocl.runtime.names import printable

_MOST_PIXELS = 2**30
_FULL_COLLECTION_EVERY = 1000
"""Python's 10 searches every object for cycles again and again while the libraries are imported."""
_OUR_ERRORS = (ValueError, OSError, MemoryError, ImportError, FloatingPointError)


def set_up_process() -> None:
    """Make the choices that suit a whole process, and that a library must leave to its user."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    log = logging.getLogger("avalanche_ssocl")
    log.handlers = [logging.StreamHandler(Forgiving(sys.stderr))]
    log.propagate = False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    # Huge pages spare Linux a page fault for every 4 KiB of activations. torch reads this once.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_EVERY)

    from PIL import Image

    # Pillow's own limit is below a 200-megapixel phone's. It refuses at twice this setting.
    Image.MAX_IMAGE_PIXELS = _MOST_PIXELS // 2


def _complain(text: str) -> None:
    Forgiving(sys.stderr).write(f"ssocl: {printable(text)}\n")


def exit_status(work: Callable[[], object]) -> int:
    """Do ``work``, and turn any failure into one line. ``SSOCL_DEBUG=1`` shows the traceback."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        work()
    except KeyboardInterrupt as stop:
        _complain(f"stopped; {str(stop) or 'run the same command to resume'}")
        return 130
    except Exception as error:
        if os.environ.get("SSOCL_DEBUG"):
            raise
        kind = "" if isinstance(error, _OUR_ERRORS) else f"{type(error).__name__}: "
        _complain(f"error: {kind}{' '.join(str(error).split())}")
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
