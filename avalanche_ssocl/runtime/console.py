"""Talking to the user, who may have closed the terminal or the pipe."""

import logging
import os
import sys
from typing import Any, TextIO

from avalanche_ssocl.runtime.names import printable

log = logging.getLogger("avalanche_ssocl")


class Forgiving:
    """A text stream that falls silent when its reader has gone, so that the work goes on."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        """Write and flush ``text``, if anybody is still reading."""
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError:
            # Python flushes the stream again at exit, which must not fail either.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
        return len(text)

    def flush(self) -> None:
        """`write` has already flushed."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def is_first_rank() -> bool:
    """Whether this process speaks for all that torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def tell(text: str) -> None:
    """Show a choice that was made for the user, on standard error unless logging is set up.

    ``logging.getLogger("avalanche_ssocl").setLevel("WARNING")`` silences it.
    """
    if log.isEnabledFor(logging.INFO):
        log.info("%s", text)
    elif log.level == logging.NOTSET and is_first_rank():
        Forgiving(sys.stderr).write(text + "\n")


def say(text: str) -> None:
    """Print a result on standard output, once however many ranks there are."""
    if is_first_rank():
        Forgiving(sys.stdout).write(printable(text) + "\n")
