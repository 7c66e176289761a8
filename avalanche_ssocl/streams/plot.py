"""A picture of what a stream shows when."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from avalanche_ssocl.data.adapters import labels_of
from avalanche_ssocl.plotting import stack_classes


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
