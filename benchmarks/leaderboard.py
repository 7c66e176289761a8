"""Writes docs/leaderboard.md from benchmarks/results/cla/ and the published figures."""

import csv
from pathlib import Path
from statistics import fmean, stdev

from avalanche_ssocl.reports.groups import find_groups

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
PAGE = """# Leaderboard

CIFAR-100 under [the CLA protocol](methods.md#the-cla-protocol). Published rows are from Cignoni et
al. 2025, with a ResNet-18 and no readout. Ours are on JPEG copies of the images, and their seconds
are training time on one core of a CPU with bfloat16. Rows with a readout or another network are not
like for like with the published ones.

| Method | Final | Average | Backward passes | Seconds | Network | Readout | Source |
|---|---|---|---|---|---|---|---|
{rows}

`benchmarks/grids/cla/` has further rows, which have not run. To add your method, in a clone:

```text
ssocl run --method your.module:Class --protocol cla --data cifar100 --out runs/yours \\
    && python benchmarks/keep.py runs/yours cla && python benchmarks/leaderboard.py
```
"""


def accuracy(runs, key):
    values = [run[key] for run in runs]
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def our_rows():
    for group in find_groups([RESULTS / "cla"])[0]:
        runs, settings = group.runs, group.runs[0]["settings"]
        changed = runs[0]["config"]["set"].items()
        shown = [f"{k}={v}" for k, v in changed if k not in ("backbone", "readout")]
        yield [
            " ".join([f"`{group.method}`", *shown]).replace("|", "\\|"),
            accuracy(runs, "top1"),
            accuracy(runs, "top1_mean"),
            f"{runs[0]['backward_passes']:,}",
            f"{fmean(run['train_seconds'] for run in runs):,.0f}",
            settings["backbone"] or "pre-trained",
            "yes" if settings["readout"] else "no",
            f"Run here, {len(runs)} seed{'s' * (len(runs) > 1)}",
        ]


def published_rows():
    for row in csv.DictReader((RESULTS / "cla-published.csv").read_text().splitlines()):
        figures = [row["final"], row["average"], f"{int(row['cost']):,}"]
        yield [row["method"], *figures, "", "resnet18", "no", "Published"]


def page():
    rows = sorted([*our_rows(), *published_rows()], key=lambda row: -float(row[1].split()[0]))
    return PAGE.format(rows="\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    (ROOT / "docs/leaderboard.md").write_text(page(), encoding="utf-8")
