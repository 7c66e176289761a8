"""A picture of what a stream shows when."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from avalanche_ssocl.streams.adapters import labels_of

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


def plot_class_mix(stream: Any, windows: int = 200) -> Figure:
    """Plot each class's share of any Avalanche stream over time."""
    labels = labels_of(stream).numpy()
    if not len(labels) or labels.min() < 0:
        raise ValueError("the stream has no labels to plot")
    present, numbers = np.unique(labels, return_inverse=True)
    parts = np.array_split(numbers, min(windows, len(labels)))
    shares = [np.bincount(part, minlength=len(present)) / len(part) for part in parts]
    known = getattr(getattr(stream, "benchmark", None), "classes", None)
    names = [known[label] if known else str(label) for label in present]
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.subplots()
    edges = np.cumsum([0, *map(len, parts)])
    stack_classes(axes, edges, np.transpose([shares[0], *shares]), names)
    axes.set_xlabel("Images seen")
    return figure
