"""Rewrites the manual's result tables from benchmarks/results/.

A table stands between ``<!-- table: NAME -->`` and ``<!-- end -->``, and NAME is a function here.
"""

import json
import re
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
PAGES = [*sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
DATASETS = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "coil100": "COIL-100",
    "fashion-mnist": "Fashion-MNIST",
    "gtsrb": "GTSRB",
    "imagenette": "Imagenette",
    "miniplaces20": "MiniPlaces",
}


def read(name):
    return pd.read_csv(RESULTS / f"{name}.csv")


def read_report(name):
    """A ``results.csv`` of ``ssocl report``, with a column for the data and for each setting."""
    rows = []
    for row in read(name).astype(object).fillna("").to_dict("records"):
        data, _, order = row["stream"].partition(" ")
        settings = re.findall(r"(\w+)=([^,]+)", f"{row['settings']}, {row['shared_settings']}")
        rows.append(row | dict(settings) | {"data": DATASETS[data], "order": order})
    return pd.DataFrame(rows)


def mean_and_deviation(values):
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def cells(rows, down, across, cell):
    """A table with ``cell`` of the rows that share each value of ``down`` and of ``across``."""
    table = {}
    for (name, column), group in rows.groupby([down, across], sort=False):
        table.setdefault(name, {down: name})[column] = cell(group)
    return list(table.values())


def _top1(group):
    return mean_and_deviation(group.top1)


def _top1_by_run(name):
    rows = read(name).rename(columns={"stream": "Stream"})
    rows["run"] = rows.run.str.capitalize()
    return cells(rows, "Stream", "run", _top1)


def fast():
    return _top1_by_run("fast")


def held_out():
    return _top1_by_run("held-out")


def weight_average():
    return _top1_by_run("weight-average")


def first_fast():
    rows = read("fast-0.1.0").fillna({"settings": "", "top1_std": 0})
    return [
        {
            "Stream": row.stream,
            "Settings": row.settings if row.method == "ssocl-fast" else "no readout",
            "k-NN": f"{row.top1_mean:.1f}" + f" ± {row.top1_std:.1f}" * (row.seeds > 1),
        }
        for row in rows.itertuples()
    ]


def delivery():
    names = {"static": "100, with nine frames in ten from a static scene"}
    rows = read("delivery")
    return [
        {
            "Stream batch": names.get(row.delivery, row.delivery),
            "k-NN": f"{row.top1:.1f}",
            "Processor time": f"{row.cpu_seconds / rows.cpu_seconds[0]:.2f}",
        }
        for row in rows.itertuples()
    ]


def ablations():
    names = {
        "Whole": "None",
        "Offline": "Offline: the same updates on shuffled epochs",
        "NoNeighbours": "No neighbour loss",
        "HalvesReadout": "0.1.0's readout",
        "NoAverage": "No weight average",
        "RandomStem": "A random stem in place of the whitening one",
        "PlainBlocks": "No identity start and no residual connections",
        "PapersOptimiser": "The paper's LARS in place of Muon",
        "QuarterCrops": "The paper's quarter-area crops",
        "FullSizeViews": "Full-size views, and a quarter of the updates",
        "CosineBuffer": "The cosine buffer in place of the reservoir",
        "NoFreshImages": "Every image from the buffer, and none straight from the stream",
    }
    top1 = read("ablations").groupby("variant", sort=False).top1
    whole = top1.mean()["Whole"]
    return [
        {
            "Change": names[variant],
            "k-NN": mean_and_deviation(values),
            "Difference": "" if variant == "Whole" else f"{values.mean() - whole:+.1f}",
        }
        for variant, values in top1
    ]


def pretrained():
    rows = read_report("pretrained").sort_values("image_size", ascending=False, kind="stable")
    network = rows.encoder.map(lambda name: "ResNet-18" if "resnet18" in name else "DINOv2-small")
    rows["encoder"] = network + ", " + rows.image_size + " px"
    rows["Stream"] = rows.data + (rows.order == "iid").map({True: ", shuffled", False: ""})
    rows["Stream"] += rows.bank_size.map(" ({:,})".format)

    def cell(group):
        return f"{group.top1_before_mean.item():.1f} → {group.top1_mean.item():.1f}"

    return cells(rows, "Stream", "encoder", cell)


def confidence():
    return [
        {
            "Data": DATASETS[data],
            "Top-1, ridge / SLDA": " / ".join(map(str, both.top1)),
            "Calibration error, ridge / SLDA": " / ".join(map(str, both.calibration_error)),
            "AUROC": both.novelty_auroc.iloc[0],
            "On the worst fifth": both.least_novelty_auroc.iloc[0],
        }
        for data, both in read("confidence").sort_values("method").groupby("data")
    ]


def _top1_by_method(rows):
    rows["method"] = "`" + rows.method + "`"
    return cells(rows, "Data", "method", lambda group: mean_and_deviation(group.top1_mean))


def learners():
    rows = read_report("learners")
    rows["method"] = rows.method.replace("linear probe", "eval --probe linear")
    return _top1_by_method(rows.assign(Data=rows.data))


def classifiers():
    rows = read_report("classifiers")
    rows.loc[rows.shrinkage.notna(), "method"] += " --set shrinkage=1e-4"
    few = (", " + rows.per_class + " images a class").fillna(", 64 px")
    return _top1_by_method(rows.assign(Data=rows.data + few))


def _kept(grid):
    """The results that keep.py has copied from a grid, by the names of their runs."""
    paths = sorted(RESULTS.glob(f"{grid}/*/result.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def exact():
    runs, rows = _kept("exact"), []
    for row in read("imai-published").itertuples():
        name = f"{row.method}-{row.data}"
        if run := runs.get(name):
            control = runs.get(f"{name}-control")
            rows.append(
                {
                    "Stream": f"Seq-{DATASETS[row.data]}",
                    "Method": f"`{row.method}`",
                    "Untrained": f"{run['top1_before']:.1f}",
                    "Control": f"{control['top1']:.1f}" if control else "",
                    "Trained": f"{run['top1']:.1f}",
                    "Published": f"{row.top1:.2f}",
                }
            )
    return rows


def exact_protocols():
    runs = _kept("exact")
    rows = pd.DataFrame(
        {"k": k, "bank": f"A bank of {bank:,}", "top1": runs[f"knn-k{k}-bank{bank}"]["top1"]}
        for k in (20, 50)
        for bank in (50_000, 1_000)
    )
    return cells(rows, "k", "bank", _top1)


def gallardo():
    runs, rows = _kept("gallardo"), []
    for run in runs.values():
        config = run["config"]
        if config["command"] == "pretrain":
            continue
        learner = f"`{config['method']}`" if config["command"] == "run" else "Linear probe"
        learner += f" on {DATASETS[config['data']]}"
        learner += ", base classes only" if config.get("base_classes") else ""
        source = runs[config["encoder"]]["config"]
        encoder = f"`{source['method']}`" if source["lr"] else "Control"
        rows.append({"Learner": learner, "encoder": encoder, "top1": run["top1"]})
    ordered = pd.DataFrame(rows).sort_values(["encoder", "Learner"])
    return cells(ordered, "Learner", "encoder", _top1)


def _before_and_after(run):
    return f"{run['top1_before']:.1f} / {run['top1']:.1f}"


def gradients():
    return [
        {
            "Method": f"`{run['config']['method']}`",
            "Order": f"`{run['config']['order']}`",
            "Mean cosine": f"{run['gradient_similarity']:.2f}",
            "k-NN, before / after": _before_and_after(run),
        }
        for run in _kept("imai-table2").values()
        if run["config"]["method"] == "simsiam"
    ]


def video_tracks():
    def in_order(run):
        return run["config"]["method"], run["config"]["lr"] > 0, run["config"]["mem_size"]

    with_memory = [
        run for run in _kept("imai-table2").values() if run["config"]["method"] != "simsiam"
    ]
    return [
        {
            "Method": f"`{run['config']['method']}`",
            "M": f"{run['config']['mem_size']:,}" if run["config"]["lr"] else "Control",
            "k-NN, before / after": _before_and_after(run),
            "Mean cosine": f"{run['gradient_similarity']:.2f}" if run["config"]["lr"] else "",
        }
        for run in sorted(with_memory, key=in_order)
    ]


def rehearsals():
    def in_order(run):
        return run["config"]["method"], run["config"]["rehearsals"]

    return [
        {
            "Method": f"`{run['config']['method']}`",
            "K": f"{run['config']['rehearsals']:g}" if run["config"]["lr"] else "Control",
            "k-NN, before / after": _before_and_after(run),
            "Training seconds": f"{run['train_seconds']:,.0f}",
        }
        for run in sorted(_kept("imai-figure7").values(), key=in_order)
    ]


def views():
    trained = [run for run in _kept("imai-figure8").values() if run["config"]["lr"]]
    return [
        {"N": run["config"]["views"], "k-NN, before / after": _before_and_after(run)}
        for run in sorted(trained, key=lambda run: run["config"]["views"])
    ]


def swav():
    rows = read("swav").rename(columns={"learner": "Learner"})
    return cells(rows, "Learner", "encoder", _top1)


def endurance():
    return [
        {
            "Method": f"`{method}`",
            "k-NN, first / last": f"{rows.top1.iloc[0]} / {rows.top1.iloc[-1]}",
            "Largest weight norm, halfway / last": (
                f"{rows.weight_norm.iloc[len(rows) // 2]} / {rows.weight_norm.iloc[-1]}"
            ),
            "Largest batch-norm statistic": f"{rows.statistic.max():,.0f}",
        }
        for method, rows in read("endurance").groupby("method", sort=False)
    ]


def _small_and_large(rows, column):
    """Each job's values on a small input and on a larger one, at each image size."""
    rows = rows.dropna(subset="image_size")
    rows = rows.assign(Job="`" + rows.job + "`", size=rows.image_size.map("{:.0f} px".format))
    return cells(rows, "Job", "size", lambda both: " / ".join(f"{v:.1f}" for v in both[column]))


def audit():
    rows = read("audit").query("reference == 'bare network'")
    least = rows.groupby("job", sort=False).arithmetic.min().map("{:.0%}".format, "ignore")
    table = _small_and_large(rows, "ratio")
    return [row | {"Arithmetic": share} for row, share in zip(table, least.fillna(""), strict=True)]


def audit_bfloat16():
    return _small_and_large(read("audit-bfloat16"), "ratio")


def commands():
    return _small_and_large(read("audit").query("reference == 'from Python'"), "seconds")


def loaders():
    peers = read("audit").query("reference in ('DataLoader', 'torchvision', 'PyAV')")
    return _small_and_large(peers, "ratio")


def markdown(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[str(row.get(column, "")) for column in columns] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_tables(text):
    return MARKED.sub(lambda m: f"{m[1]}\n{markdown(globals()[m[2]]())}\n{m[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
