import inspect
import json
import math
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK, arguments, refusal, ssocl, write_image
from PIL import Image

from avalanche_ssocl.experiments.cli import main
from avalanche_ssocl.experiments.commands import COMMANDS
from avalanche_ssocl.experiments.estimate import Estimator
from avalanche_ssocl.experiments.grid import Cell, read_grid
from avalanche_ssocl.experiments.neighbours import RIGHT, WRONG
from avalanche_ssocl.experiments.sweep import _shard
from avalanche_ssocl.reports.comparisons import lines_over, relative_gains
from avalanche_ssocl.reports.groups import Group

GRID = """
[defaults]
data = "$SHAPES"
per_class = 4

[[pretrain]]
name = "base"
method = "supervised"
backbone = "fastnet-small"
classes = 2
epochs = 1
seed = [0, 1]

[[run]]
method = "slda"
encoder = "@base"

[[run]]
method = "ssocl-fast"
backbone = "fastnet-small"
batch-size = 4
rehearsals = [1, 2]
seed = [0, 1]
eval_every = 5
gradients = true

[[run]]
method = "ssocl"
data = "absent"
"""
NASTY = "=cmd|<script>&$x_1$%"


@pytest.fixture(scope="module")
def swept(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    data = shutil.copytree(folder, root / NASTY)
    for split in ("train", "test"):
        (data / split / "disc").rename(data / split / "$\\bad{$")
    (root / "grid.toml").write_text(GRID.replace('"$SHAPES"', json.dumps(str(data))))
    assert main(arguments("sweep", root / "grid.toml", out=root / "runs")) == 2
    return root


def test_a_sweep_survives_a_failed_cell_and_skips_finished_ones(swept, capsys):
    results = list(swept.glob("runs/*/result.json"))
    before = [path.stat().st_mtime_ns for path in results]
    assert main(arguments("sweep", swept / "grid.toml", out=swept / "runs")) == 2
    printed = capsys.readouterr()
    assert "9 cells, 8 finished" in printed.out and "'absent' is not a folder" in printed.out
    assert "1 of 9 cells failed" in printed.err
    assert [path.stat().st_mtime_ns for path in results] == before


def test_shards_part_the_grid_and_keep_cells_with_their_encoder(swept, tmp_path, capsys):
    cells = read_grid(swept / "grid.toml")
    shards = [_shard(cells, f"{index}/3") for index in (1, 2, 3)]
    assert sorted(cell.name for shard in shards for cell in shard) == sorted(c.name for c in cells)
    for shard in shards:
        for cell in filter(lambda cell: cell.parent, shard):
            assert cell.parent in shard and cell.parent.options["seed"] == cell.options["seed"]
    ssocl("sweep", swept / "grid.toml", out=tmp_path / "dry", shard="2/3", dry_run=True)
    assert "in all, roughly 0:00:" in capsys.readouterr().out and not (tmp_path / "dry").exists()


@pytest.mark.parametrize(("rehearsals", "each"), [(1, 3), (0.1, 3), (0.25, 0.01)])
def test_an_estimate_scales_a_trial_to_the_whole_cell(rehearsals, each, tmp_path, monkeypatch):
    """With a clock that gives warming up 1 s, an update ``each``, and a scored image 1 ms."""

    def clock(point):
        return point | {"train_seconds": 1 + each * math.ceil(point["batches"] * rehearsals)}

    def timed(**options):
        result = real(**options)
        scored = len(result["curve"]) * (result["bank_size"] + result["test_size"])
        curve = [clock(point) for point in result["curve"]]
        return clock(result) | {"curve": curve, "eval_seconds": scored / 1000}

    real, timed.__signature__ = COMMANDS["run"], inspect.signature(COMMANDS["run"])
    timed.__name__ = "run"
    monkeypatch.setitem(COMMANDS, "run", timed)
    options = QUICK | {"data": "synthetic", "per_class": 200, "test_size": 500, "eval_every": 50}
    options |= {"image_size": 8, "rehearsals": rehearsals}
    seconds = Estimator(tmp_path).seconds(Cell("run", options))
    assert seconds == pytest.approx(1 + 200 * rehearsals * each + 5 * 2.5)


def group(top1, method="slda", **protocol):
    protocol = {key.replace("__", " "): value for key, value in protocol.items()}
    return Group({"method": method, **protocol}, [{"top1": value} for value in top1])


def test_lines_against_k_and_relative_gains():
    runs = [group([k, k + 2], m, setting__rehearsals=k) for m in "ab" for k in (1, 4)]
    runs.append(group([0], "a", setting__rehearsals=2, setting__lr=0))
    assert lines_over(runs, "setting rehearsals", "rehearsals") == {m: {1: 2, 4: 5} for m in "ab"}
    runs = [
        group([top1], encoder__method=m, encoder__classes=c, encoder__epochs=1, encoder__lr=lr)
        for m, c, lr, top1 in [
            ("supervised", 10, 1, 20),
            ("supervised", 10, 0, 5),
            ("swav", 10, 1, 30),
            ("supervised", 25, 1, 40),
            ("swav", 25, 1, 30),
        ]
    ]
    assert relative_gains(runs) == {"slda on swav": {10: 50, 25: -25}}


def test_curves_by_epoch_and_on_the_classes_seen(folder, tmp_path):
    options = {"data": folder, "backbone": "fastnet-small"}
    offline = ssocl(
        "pretrain", method="simsiam", out=tmp_path / "a", epochs=3, eval_every=2, **options
    )
    assert [point["epoch"] for point in offline["curve"]] == [0, 2, 3]
    assert (
        offline["top1"]
        == ssocl("eval", encoder=tmp_path / "a", data=folder, out=tmp_path / "e")["top1"]
    )
    online = ssocl("run", method="slda", out=tmp_path / "b", batch_size=60, eval_every=1, **options)
    assert online["top5_seen_mean"] == (100 + online["top5"]) / 2  # Five classes, then ten.
    ssocl("report", tmp_path / "a", tmp_path / "b", out=tmp_path / "report")
    assert len(list(tmp_path.glob("report/figures/*classes-seen.png"))) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rehearsals", "rehersals", "'rehersals' (did you mean 'rehearsals'?)"),
        ("[defaults]", "[default]", "'default'"),
        ('"@base"', '"@bse"', "'bse'"),
        ('"slda"', '"lda"', "[[run]] number 1"),
        ("[1, 2]", "[]", "rehearsals"),
        ("= 5", "= five", "not valid UTF-8 TOML"),
        ("$SHAPES", "$UNSET_NAME", "not set"),
    ],
)
def test_grid_mistakes_are_named_before_anything_runs(
    old, new, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("SHAPES", "synthetic")
    (tmp_path / "grid.toml").write_text(GRID.replace(old, new))
    assert message in refusal(capsys, "sweep", tmp_path / "grid.toml", out=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_a_grid_saved_on_windows_is_the_same_grid(swept, tmp_path):
    text = (swept / "grid.toml").read_text()
    (tmp_path / "grid.toml").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert read_grid(tmp_path / "grid.toml") == read_grid(swept / "grid.toml")


@pytest.mark.parametrize("grid", (Path(__file__).parents[1] / "benchmarks").rglob("*.toml"))
def test_the_shipped_grids_are_valid(grid, monkeypatch):
    monkeypatch.setenv("DATA", "data")
    assert read_grid(grid)


def test_report_averages_seeds_alone_and_keeps_names_as_text(swept, tmp_path):
    ssocl("report", swept / "runs", swept, out=tmp_path)
    table = pd.read_csv(tmp_path / "results.csv", keep_default_na=False)
    assert table[["method", "settings", "seeds"]].values.tolist()[1:] == [
        ["ssocl-fast", "batch_size=4, backbone=fastnet-small, rehearsals=1", 2],
        ["ssocl-fast", "batch_size=4, backbone=fastnet-small, rehearsals=2", 2],
    ]
    assert table.seeds[0] == 2 and set(table.stream) == {f"'{NASTY} seq"}
    runs = [json.loads(path.read_text()) for path in swept.glob("runs/run-slda*/result.json")]
    scores = pd.Series([run["top1"] for run in runs])
    assert (table.top1_mean[0], table.top1_std[0]) == pytest.approx(
        (scores.mean(), scores.std()), abs=1e-3
    )
    page = (tmp_path / "index.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and 'src="http' not in page
    escaped = r"=cmd\textbar{}\textless{}script\textgreater{}\&\$x\_1\$\%"
    latex = (tmp_path / "results.tex").read_text()
    assert escaped in latex and r"$\pm$" in latex and r"$\pm$ 0 " not in latex
    assert page.count("data:image/png") == len(list(tmp_path.glob("figures/*.pdf"))) == 7


def test_a_report_replaces_an_earlier_one_and_nothing_else(swept, tmp_path, capsys):
    ssocl("report", swept / "runs", out=tmp_path)
    (tmp_path / "figures/001-mine.png").write_text("mine")
    ssocl("report", next(swept.glob("runs/run-slda*/result.json")).parent, out=tmp_path)
    assert len(list(tmp_path.glob("figures/*.pdf"))) == 2
    assert "encoder method=supervised" in (tmp_path / "results.tex").read_text()
    assert (tmp_path / "figures/001-mine.png").read_text() == "mine"
    (tmp_path / "index.html").write_text("mine")
    assert "not part of an ssocl report" in refusal(capsys, "report", swept, out=tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_a_report_explains_itself_and_gets_past_broken_runs(swept, tmp_path, capsys):
    runs = shutil.copytree(swept / "runs", tmp_path / "runs")
    first, second = sorted(runs.glob("run-slda*/result.json"))
    first.write_text(first.read_text()[:50])
    whole = json.loads(second.read_text())
    second.write_text(json.dumps({key: whole[key] for key in whole if key != "machine"}))
    ssocl("report", runs, out=tmp_path / "report")
    page, told = (tmp_path / "report/index.html").read_text(), capsys.readouterr().err
    for path in (first, second):
        assert path.parent.name in told and path.parent.name in page
    assert page.count("<figcaption>") == page.count("<img ") > 0
    assert re.findall("<dt>(.*?)<", page) == re.findall("<th>(.*?)<", page)[4:]
    table = pd.read_csv(tmp_path / "report/results.csv")
    best = f"\\textbf{{{table.top1_mean.max():.2f}"
    lines = (tmp_path / "report/results.tex").read_text().splitlines()
    rows = [line.split(" & ") for line in lines if line.startswith("SSOCL-fast (")]
    assert [row[1].startswith(best) for row in rows] == list(
        table.top1_mean == table.top1_mean.max()
    )


def test_the_neighbour_sheet_marks_right_and_wrong(tmp_path):
    for split, name, values in [
        ("train", "dark", (10, 20)),
        ("train", "light", (200, 210)),
        ("test", "dark", (15,)),
    ]:
        for value in values:
            write_image(tmp_path / "data" / split / name / f"{value}.png", value=value)
    ssocl("run", data=tmp_path / "data", out=tmp_path / "run", **QUICK)
    sheet = Image.open(tmp_path / "run/neighbours.png")
    lefts = [88 + 72 * column for column in range(4)]
    frames = {sheet.getpixel((x + 35, 35))[0]: sheet.getpixel((x + 35, 1)) for x in lefts}
    assert frames == {10: RIGHT, 20: RIGHT, 200: WRONG, 210: WRONG}
