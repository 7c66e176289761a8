"""A progress bar with the time left."""

import sys
from typing import Any

from tqdm import tqdm

from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.console import Forgiving


def progress_bar(name: str, total: int | None, done: int = 0, show: bool = True) -> "tqdm[Any]":
    """A bar on standard error, drawn by the first rank alone."""
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit="batch",
        file=Forgiving(sys.stderr),
        dynamic_ncols=True,
        mininterval=1,
        smoothing=0.05,
        disable=not show or distributed.rank() > 0,
    )
