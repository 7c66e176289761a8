"""The report's figures. Each function takes one stream's groups, and may draw nothing."""

import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.image import imread

from avalanche_ssocl.plotting import stack_classes
from avalanche_ssocl.reports.groups import Group

Titled = Iterator[tuple[str, Figure]]
_AXIS_NAMES = {
    "images": "Images seen",
    "epoch": "Epochs",
    "train_seconds": "Training time (s)",
    "top1": "Top-1 (%)",
    "top1_seen": "Top-1 on the classes seen (%)",
    "top5_seen": "Top-5 on the classes seen (%)",
}
CAPTIONS = {
    "Learning curve": "Test accuracy as training goes on. A band is one standard deviation.",
    "Accuracy against time": "The same curves by training time, which leaves out evaluation.",
    "Top-1 on the classes seen": "Accuracy on only the classes that the stream has shown so far.",
    "Top-5 on the classes seen": "The same, with five guesses.",
    "Gradient similarity": "How alike consecutive updates are. Shuffled data centres on zero.",
    "Buffer classes": "Each class's share of the stored images, for the first seed. The learner"
    " never sees these labels. A band that thins out is a class that it can no longer rehearse.",
    "Neighbours": "Each row has a test image, then its nearest training images. A green frame marks"
    " its own class, and a red frame with a corner cut off another.",
    "Accuracy against K": "What more updates for each stream batch give.",
    "Accuracy against N": "What more views of each image give.",
    "Relative gain": "Each encoder's accuracy over that of supervised pre-training, less 100%.",
}


def new_axes(**labels: Any) -> tuple[Figure, Any]:
    """A figure of the usual size, and its axes."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    return figure, figure.add_subplot(**labels)


def line_style(index: int) -> dict[str, Any]:
    """A colour and dashes that tell forty lines apart."""
    dashes = ("-", "--", ":", "-.")[index // 10 % 4]
    return {"color": matplotlib.colormaps["tab10"](index % 10), "linestyle": dashes}


def with_legend(figure: Figure, handles: list[Any], names: list[str]) -> Figure:
    """``figure`` with a legend below it, made taller to hold that."""
    labels = [textwrap.fill(name, 110) for name in names]
    columns = 1 if max(map(len, labels)) > 50 else 2
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, fontsize=8)
    figure.set_figheight(4 + 0.18 * sum(label.count("\n") + 1 for label in labels) / columns)
    figure.axes[0].grid(alpha=0.3)
    return figure


def _metrics(run: dict[str, Any], prefix: str) -> pd.DataFrame:
    path = run["folder"] / "metrics.csv"
    rows = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["metric"], dtype=str)
    return rows[rows["metric"].str.startswith(prefix)]


def _curves(groups: list[Group], x_key: str, y_key: str) -> Figure:
    """Each group's mean curve, with a band of one standard deviation."""
    figure, axes = new_axes(xlabel=_AXIS_NAMES[x_key], ylabel=_AXIS_NAMES[y_key])
    handles = []
    for index, group in enumerate(groups):
        points = pd.concat(pd.DataFrame(run["curve"]) for run in group.runs).groupby("batches")
        x, y, spread = points[x_key].mean(), points[y_key].mean(), points[y_key].std()
        handles += axes.plot(x, y, marker=".", **line_style(index))
        axes.fill_between(x, y - spread, y + spread, color=line_style(index)["color"], alpha=0.2)
    names = [group.label for group in groups]
    class_counts = {len(group.runs[0].get("top1_by_class") or ()) for group in groups}
    if y_key == "top1" and len(class_counts) == 1 and 0 not in class_counts:
        handles.append(axes.axhline(100 / class_counts.pop(), color="grey", linestyle=":"))
        names.append("chance")
    return with_legend(figure, handles, names)


def learning_curves(groups: list[Group]) -> Titled:
    """Accuracy against images or epochs, against time, and on the classes seen so far."""
    groups = [group for group in groups if group.runs[0].get("curve")]
    if not groups:
        return
    offline = all("epoch" in group.runs[0]["curve"][0] for group in groups)
    yield "Learning curve", _curves(groups, "epoch" if offline else "images", "top1")
    yield "Accuracy against time", _curves(groups, "train_seconds", "top1")
    # Gallardo et al. draw these for the learners that take labels, which have no bank.
    labelled = [g for g in groups if not g.runs[0]["bank_size"] and len(g.runs[0]["curve"]) > 2]
    if labelled:
        yield "Top-1 on the classes seen", _curves(labelled, "images", "top1_seen")
        yield "Top-5 on the classes seen", _curves(labelled, "images", "top5_seen")


def gradient_histograms(groups: list[Group]) -> Titled:
    """The cosines of consecutive gradients, over all seeds."""
    figure, axes = new_axes(xlabel="Cosine of consecutive gradients", ylabel="Density")
    handles: list[Any] = []
    drawn: list[Group] = []
    for group in groups:
        rows = pd.concat(_metrics(run, "GradientSimilarity/") for run in group.runs)
        if len(rows):
            density, edges = np.histogram(rows["value"], 40, (-1, 1), density=True)
            handles.append(axes.stairs(density, edges, linewidth=1.5, **line_style(len(drawn))))
            drawn.append(group)
    if drawn:
        yield "Gradient similarity", with_legend(figure, handles, [group.label for group in drawn])


def buffer_mixes(groups: list[Group]) -> Titled:
    """Each group's buffer over time, for its first seed."""
    for group in groups:
        if len(rows := _metrics(run := group.runs[0], "BufferClass/")):
            rows = rows.assign(label=rows["metric"].str.rpartition("/")[2].astype(int))
            counts = rows.pivot_table("value", "label", "update", fill_value=0)
            if len(counts.columns) > 1:
                figure, axes = new_axes(xlabel="Updates")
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
        yield f"Neighbours, {best.label}", figure


def stream_figures(groups: list[Group], everything: list[Group]) -> Titled:
    """All figures of one stream. SimSiam on the same data, shuffled, joins the histogram."""
    reference = f"{groups[0].protocol['data']} iid"
    extra = [g for g in everything if (g.method, g.stream) == ("simsiam", reference)]
    yield from learning_curves(groups)
    yield from gradient_histograms(groups + (extra if groups[0].stream != reference else []))
    yield from buffer_mixes(groups)
    yield from neighbour_sheets(groups)
