"""Draws docs/accuracy-time.png from benchmarks/results/.

Each panel compares like with like: every line in it has the readout, or none has.
"""

import json
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
CONTROL = {"color": "grey", "linestyle": "--"}


def with_readout(axes, fast):
    rows = fast[fast.settings.str.fullmatch(r"(rehearsals=[\d.]+)?")]
    axes.plot(rows.train_seconds_mean, rows.top1_mean, marker="o", label="Fast recipe")
    (control,) = fast[fast.settings.str.contains("lr=0")].top1_mean
    axes.axhline(control, label="The same, learning no weight", **CONTROL)
    axes.set(title="With the readout", xticks=[30, 100, 300, 1000])


def without_readout(axes, fast, pooled):
    (seconds,) = fast[fast.settings == ""].train_seconds_mean
    axes.plot(seconds, pooled, "o", label="Fast recipe")
    untrained, *points = json.loads((RESULTS / "exact/ssocl-cifar10/curve.json").read_text())
    label = f"SSOCL as published, after {points[-1]['batches']} of 500 batches"
    axes.plot(*([p[key] for p in points] for key in ("train_seconds", "top1")), "s-", label=label)
    axes.axhline(untrained["top1"], label="SSOCL's ResNet-18, untrained", **CONTROL)
    axes.set(title="Without it", xticks=[100, 1000, 10000])


if __name__ == "__main__":
    table = pd.read_csv(RESULTS / "fast.csv").fillna({"settings": ""})
    fast = table[table.stream == "cifar10 seq"].sort_values("train_seconds_mean")
    (pooled,) = table[table.stream == "cifar10"].top1_mean
    figure = Figure(figsize=(8.5, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, subplot_kw={"xscale": "log"})
    with_readout(left, fast)
    without_readout(right, fast, pooled)
    left.set(ylabel="k-NN top-1 (%)", ylim=(25, 92))
    for axes, corner in ((left, "lower right"), (right, "upper right")):
        axes.set_xlabel("Training time on one CPU core (s)")
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc=corner, fontsize=8, frameon=False)
    figure.suptitle("One label-free pass over CIFAR-10, class after class", fontsize=11)
    figure.savefig(ROOT / "docs/accuracy-time.png", dpi=120)
