"""Figures in which each point is a group: accuracy against a setting, and relative gains."""

import json
from collections import defaultdict
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from avalanche_ssocl.reports.figures import Titled, line_style, new_axes, with_legend
from avalanche_ssocl.reports.groups import Group

Lines = dict[str, dict[float, float]]
"""Each line's name, with its y for each x."""

_SWEPT = {
    "setting rehearsals": ("K", "Updates for each stream batch, K", "rehearsals"),
    "setting n_views": ("N", "Views of each image, N", "views"),
}
"""For each setting: its letter, its axis, and its name in a group's label."""


def _top1(group: Group) -> float:
    return fmean(run["top1"] for run in group.runs)


def lines_over(groups: list[Group], key: str, name: str) -> Lines:
    """Accuracy against ``key``, along each set of groups that differ in nothing else."""
    families = defaultdict(list)
    for group in groups:
        if key in group.protocol:
            families[json.dumps(group.protocol | {key: None}, sort_keys=True)].append(group)
    lines = {}
    for family in families.values():
        if len(family) > 1:
            others = [
                p for p in family[0].settings.split(", ") if p and not p.startswith(f"{name}=")
            ]
            label = family[0].method + (f" ({', '.join(others)})" if others else "")
            lines[label] = {group.protocol[key]: _top1(group) for group in family}
    return lines


def relative_gains(groups: list[Group]) -> Lines:
    """Each encoder's gain over a supervised one, in percent, by its pre-training classes."""
    families = defaultdict(list)
    for group in groups:
        protocol = group.protocol
        if protocol.get("encoder epochs") and protocol.get("encoder lr"):  # It is no control.
            learner = {k: v for k, v in protocol.items() if not k.startswith("encoder")}
            families[json.dumps(learner, sort_keys=True), protocol["encoder classes"]].append(group)
    lines: Lines = defaultdict(dict)
    for (_, classes), family in families.items():
        supervised = [g for g in family if g.protocol["encoder method"] == "supervised"]
        for group in family if len(supervised) == 1 and _top1(supervised[0]) else ():
            if group is not supervised[0]:
                scope = ", base classes" if group.protocol.get("base_classes") else ""
                label = f"{group.method} on {group.protocol['encoder method']}{scope}"
                lines[label][classes] = 100 * (_top1(group) / _top1(supervised[0]) - 1)
    return lines


def _draw(lines: Lines, xlabel: str, ylabel: str) -> Figure:
    figure, axes = new_axes(xlabel=xlabel, ylabel=ylabel, xscale="log")
    handles = []
    for index, points in enumerate(lines.values()):
        xs = sorted(points)
        handles += axes.plot(xs, [points[x] for x in xs], marker="o", **line_style(index))
    ticks = sorted({x for points in lines.values() for x in points})
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    return with_legend(figure, handles, list(lines))


def comparisons(groups: list[Group]) -> Titled:
    """Imai et al.'s plots against K and N, and Gallardo et al.'s Figure 1, where runs allow."""
    for key, (letter, axis, name) in _SWEPT.items():
        lines = lines_over(groups, key, name)
        if lines:
            yield f"Accuracy against {letter}", _draw(lines, axis, "Top-1 (%)")
    gains = relative_gains(groups)
    if gains:
        gain = "Relative gain over supervised features (%)"
        yield "Relative gain", _draw(gains, "Pre-training classes", gain)
