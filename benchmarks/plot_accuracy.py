"""Draws docs/accuracy.png from benchmarks/results/.

Each panel compares like with like: every bar in it has the readout, or none has.
"""

import json

from matplotlib.figure import Figure
from tables import RESULTS, ROOT, read

OURS, PAPERS, UNLEARNED = "tab:blue", "tab:orange", "darkgrey"
CHANCE = 10


def draw(axes, title, bars):
    names, values, colours = zip(*bars, strict=True)
    axes.bar_label(axes.barh(names, values, color=colours), fmt="%.1f", padding=3)
    axes.axvline(CHANCE, color="black", linestyle=":", linewidth=1)
    axes.set(xlim=(0, 100), title=title)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    fast = read("fast").query("stream == 'Seq-CIFAR-10'").groupby("run").top1.mean()
    exact = json.loads((RESULTS / "exact/ssocl-cifar10/result.json").read_text())
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(2, 3))
    with_readout = [
        ("Fast recipe", fast["trained"], OURS),
        ("The same, learning no weight", fast["control"], UNLEARNED),
    ]
    without = [
        ("Fast recipe", fast["no readout"], OURS),
        ("SSOCL at the paper's settings", exact["top1"], PAPERS),
        ("SSOCL's ResNet-18, untrained", exact["top1_before"], UNLEARNED),
    ]
    draw(upper, "With the readout", with_readout)
    draw(lower, "Without it", without)
    lower.set_xlabel("k-NN top-1 on Seq-CIFAR-10 (%); chance is dotted")
    figure.savefig(ROOT / "docs/accuracy.png", dpi=120)
