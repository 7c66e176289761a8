"""Draws docs/accuracy-time.png from the tables in benchmarks/results/."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

ROOT = Path(__file__).parents[1]
NAMES = {"ssocl": "SSOCL", "emp-ssl": "EMP-SSL", "minred": "MinRed", "scale": "SCALE"}


def table(name):
    rows = pd.read_csv(ROOT / "benchmarks/results" / f"{name}.csv").fillna({"settings": ""})
    return rows[rows.stream == "cifar10 seq"].sort_values("train_seconds_mean")


if __name__ == "__main__":
    fast, baselines = table("fast"), table("baselines")
    lines = {"Fast recipe": fast[fast.settings.str.fullmatch(r"(rehearsals=[\d.]+)?")]}
    lines["Fast recipe, small network"] = fast[fast.settings.str.contains("fastnet-small")]
    for method, name in NAMES.items():
        lines[f"{name}, small network"] = baselines[baselines.method == method]
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xticks=[20, 50, 100, 200, 500])
    for label, rows in lines.items():
        axes.plot(rows.train_seconds_mean, rows.top1_mean, marker="o", label=label)
    axes.set(xlabel="Training time on one CPU core (s)", ylabel="k-NN top-1 (%)")
    axes.set_title("One label-free pass over CIFAR-10, class after class", fontsize=11)
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(ROOT / "docs/accuracy-time.png", dpi=120)
