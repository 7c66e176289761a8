"""The report's figures. Each function takes one stream's groups, and may draw nothing."""

import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.image import imread

from avalanche_ssocl.experiments.protocols import Group
from avalanche_ssocl.runtime.bands import stack_classes

Titled = Iterator[tuple[str, Figure]]


def _axes(**labels: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    return figure, figure.add_subplot(**labels)


def _style(index: int) -> dict[str, Any]:
    dashes = ("-", "--", ":", "-.")[index // 10 % 4]
    return {"color": matplotlib.colormaps["tab10"](index % 10), "linestyle": dashes}


def _finish(figure: Figure, handles: list[Any], groups: list[Group]) -> Figure:
    labels = [textwrap.fill(group.label, 110) for group in groups]
    columns = 1 if max(map(len, labels)) > 50 else 2
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, fontsize=8)
    figure.set_figheight(4 + 0.18 * sum(label.count("\n") + 1 for label in labels) / columns)
    figure.axes[0].grid(alpha=0.3)
    return figure


def _metrics(run: dict[str, Any], prefix: str) -> pd.DataFrame:
    path = run["folder"] / "metrics.csv"
    rows = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["metric"], dtype=str)
    return rows[rows["metric"].str.startswith(prefix)]


def learning_curves(groups: list[Group]) -> Titled:
    """Accuracy against images and against time, with a band of one standard deviation."""
    if not (groups := [group for group in groups if group.runs[0].get("curve")]):
        return
    for column, title, unit in (
        ("images", "Learning curve", "Images seen"),
        ("train_seconds", "Accuracy against time", "Training time (s)"),
    ):
        figure, axes = _axes(xlabel=unit, ylabel="Top-1 (%)")
        handles = []
        for index, group in enumerate(groups):
            points = pd.concat(pd.DataFrame(run["curve"]) for run in group.runs).groupby("batches")
            x, y, spread = points[column].mean(), points["top1"].mean(), points["top1"].std()
            handles += axes.plot(x, y, marker=".", **_style(index))
            axes.fill_between(x, y - spread, y + spread, color=_style(index)["color"], alpha=0.2)
        yield title, _finish(figure, handles, groups)


def gradient_histograms(groups: list[Group]) -> Titled:
    """The cosines of consecutive gradients, over all seeds."""
    figure, axes = _axes(xlabel="Cosine of consecutive gradients", ylabel="Density")
    handles: list[Any] = []
    drawn: list[Group] = []
    for group in groups:
        rows = pd.concat(_metrics(run, "GradientSimilarity/") for run in group.runs)
        if len(rows):
            density, edges = np.histogram(rows["value"], 40, (-1, 1), density=True)
            handles.append(axes.stairs(density, edges, linewidth=1.5, **_style(len(drawn))))
            drawn.append(group)
    if drawn:
        yield "Gradient similarity", _finish(figure, handles, drawn)


def buffer_mixes(groups: list[Group]) -> Titled:
    """Each group's buffer over time, for its first seed."""
    for group in groups:
        if len(rows := _metrics(run := group.runs[0], "BufferClass/")):
            rows = rows.assign(label=rows["metric"].str.rpartition("/")[2].astype(int))
            counts = rows.pivot_table("value", "label", "update", fill_value=0)
            if len(counts.columns) > 1:
                figure, axes = _axes(xlabel="Updates")
                names = [run["classes"][label] for label in counts.index]
                stack_classes(axes, counts.columns, (counts / counts.sum()).to_numpy(), names)
                yield f"Buffer classes, {group.label}", figure


def neighbour_sheets(groups: list[Group]) -> Titled:
    """The most accurate group's queries and neighbours, for its first seed."""
    having = [group for group in groups if (group.runs[0]["folder"] / "neighbours.png").exists()]
    if having:
        best = max(having, key=lambda group: np.mean([run["top1"] for run in group.runs]))
        figure = Figure(figsize=(6, 6.3), layout="constrained")
        axes = figure.add_subplot(xticks=[], yticks=[])
        axes.imshow(imread(best.runs[0]["folder"] / "neighbours.png"))
        axes.set_xlabel("Each row: a test image, then its nearest training images")
        yield f"Neighbours, {best.label}", figure


def stream_figures(groups: list[Group], everything: list[Group]) -> Titled:
    """All figures of one stream. SimSiam on the same data, shuffled, joins the histogram."""
    reference = f"{groups[0].protocol['data']} iid"
    extra = [g for g in everything if (g.method, g.stream) == ("simsiam", reference)]
    yield from learning_curves(groups)
    yield from gradient_histograms(groups + (extra if groups[0].stream != reference else []))
    yield from buffer_mixes(groups)
    yield from neighbour_sheets(groups)
