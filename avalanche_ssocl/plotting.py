"""A plot of class shares over time, for streams and for buffers."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

_MOST_IN_LEGEND = 20


def stack_classes(axes: Axes, x: Any, shares: np.ndarray, names: Sequence[str]) -> None:
    """Draw ``(classes, time)`` shares as stacked bands, each up to its ``x``."""
    palette = matplotlib.colormaps["tab20" if len(names) > 10 else "tab10"]
    colours = [palette(index % palette.N) for index in range(len(names))]
    bands = axes.stackplot(x, shares, colors=colours, linewidth=0, step="pre")
    axes.set(ylim=(0, 1), ylabel="Share")
    axes.margins(x=0)
    if len(names) <= _MOST_IN_LEGEND:
        legend = axes.legend(bands, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=7)
        for text in legend.get_texts():
            text.set_parse_math(False)
