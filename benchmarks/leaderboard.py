"""Writes docs/leaderboard.md from benchmarks/results/cla/ and the published figures."""

import csv
from statistics import fmean

from tables import RESULTS, ROOT, mean_and_deviation

from avalanche_ssocl.experiments.protocols import PROTOCOLS
from avalanche_ssocl.reports.groups import find_groups

WHOLE_PROTOCOL = {
    "data": "cifar100",
    **PROTOCOLS["cla"].options,
    **PROTOCOLS["cla"].settings,
    "per_class": None,
    "holdout": None,
    "test_size": None,
    "bank_size": None,
    "max_batches": None,
    "eval_every": None,
}
"""A run with other options cannot stand beside the published ones."""
PAGE = """# Leaderboard

CIFAR-100 under [the CLA protocol](methods.md#the-cla-protocol). Published rows are from Cignoni et
al. 2025, with a ResNet-18 and no readout. Ours are on JPEG copies of the images, and their seconds
leave out the probes. Rows with a readout or another network are not like for like with the
published ones, and `ssocl-fast` also learns from the
[order of arrival](methods.md#the-fast-recipe), which their methods do not use. The runs on a
GPU shared it with about a dozen others, so their seconds cannot be compared.

| Method | Final | Average | Backward passes | Seconds | Network | Readout | Source |
|---|---|---|---|---|---|---|---|
{rows}

Our rerun of each low-cost published row is at or above its figures. `lr=0.0` is the fast
recipe's control, which learns no weight, and `buffer=cosine` is MinRed.

Three runs are unfinished, and `benchmarks/results/cla-unfinished.csv` has their curves. After 16
of the 20 experiences, **the readout** gives CLA-E 31.4 against 27.2. After 15, the ResNet-18's
control has 18.0. After 10, SCALE has 19.1, from 17.7 untrained. It keeps its 7x7 stem, and has a
rate of 0.001, since its own 0.03 lost accuracy on these small updates. The high cost has not run.
All are in `benchmarks/grids/cla/`.

To add your method, in a clone:

```text
ssocl run --method your.module:Class --protocol cla --data cifar100 --out runs/yours \\
    && python benchmarks/keep.py runs/yours cla && python benchmarks/leaderboard.py
```
"""


def check(run):
    options = run["settings"] | run["config"]
    for name, value in WHOLE_PROTOCOL.items():
        needs_less_memory = name == "mem_size" and options[name] < value
        if options.get(name) != value and not needs_less_memory:
            raise ValueError(f"{run['folder']} has {name}={options.get(name)}, and not {value}")


def source(runs):
    machine = runs[0]["machine"]
    counts = {"seed": len(runs), "thread": machine["threads"]}
    seeds, threads = (f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items())
    return f"Run here, {seeds}; {machine['processor']}, {threads}, {machine['precision']}"


def our_rows(folder):
    groups, broken = find_groups([folder])
    if broken:
        raise ValueError(broken[0])
    for group in groups:
        runs, settings = group.runs, group.runs[0]["settings"]
        check(runs[0])
        changed = runs[0]["config"]["set"].items()
        shown = [f"{k}={v}" for k, v in changed if k not in ("backbone", "readout")]
        yield [
            " ".join([f"`{group.method}`", *shown]).replace("|", "\\|"),
            mean_and_deviation([run["top1"] for run in runs]),
            mean_and_deviation([run["top1_mean"] for run in runs]),
            f"{runs[0]['backward_passes']:,}",
            f"{fmean(run['train_seconds'] for run in runs):,.0f}",
            settings["backbone"] or "pre-trained",
            "yes" if settings["readout"] else "no",
            source(runs),
        ]


def published_rows():
    for row in csv.DictReader((RESULTS / "cla-published.csv").read_text().splitlines()):
        figures = [row["final"], row["average"], f"{int(row['cost']):,}"]
        yield [row["method"], *figures, "", "resnet18", "no", "Published"]


def page(folder=RESULTS / "cla"):
    rows = [*our_rows(folder), *published_rows()]
    rows.sort(key=lambda row: -float(row[1].split()[0]))
    return PAGE.format(rows="\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    (ROOT / "docs/leaderboard.md").write_text(page(), encoding="utf-8")
