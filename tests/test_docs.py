"""Runs every example, and every Python and bash snippet in the docs."""

import csv
import json
import re
import runpy
import shlex
import shutil
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import pytest
import torch
from avalanche import benchmarks
from helpers import QUICK, ssocl, write_class_folders

import avalanche_ssocl
from avalanche_ssocl.experiments.cli import main
from avalanche_ssocl.experiments.grid import read_grid
from avalanche_ssocl.streams import avalanche_dataset, synthetic_data

ROOT = Path(__file__).parents[1]
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_commands(script):
    commands = [shlex.split(line) for line in script.splitlines() if line.startswith("ssocl ")]
    assert [main(command[1:]) for command in commands] == [0] * len(commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, monkeypatch):
    monkeypatch.setenv("DATA", "data")
    namespace = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if included := re.fullmatch(r'--8<-- "(.*)"\n', code):  # The reader saves this file.
            shutil.copy(ROOT / included[1], ".")
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "bash":
            run_commands(code)
        elif language == "toml":
            Path("grid.toml").write_text(code)
            assert read_grid(Path("grid.toml"))


def test_the_result_tables_are_those_of_the_recorded_results():
    tables = runpy.run_path(str(ROOT / "benchmarks/tables.py"))
    for page in tables["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert tables["with_tables"](text) == text, "run benchmarks/tables.py"


def test_the_leaderboard_is_current_and_takes_only_whole_runs_of_its_protocol(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    page = runpy.run_path(str(ROOT / "benchmarks/leaderboard.py"))["page"]
    assert page() == (ROOT / "docs/leaderboard.md").read_text(encoding="utf-8")
    result = json.loads(min(ROOT.glob("benchmarks/results/cla/*/result.json")).read_text())
    result["machine"] |= {"processor": "A GPU", "threads": 8}
    Path("result.json").write_text(json.dumps(result))
    assert "1 seed; A GPU, 8 threads" in page(Path())
    assert "buffer=none" in page()  # A smaller memory is fair, and a larger one is not.
    for name, value in {"data": "cifar10", "test_size": 100, "mem_size": 10000}.items():
        changed = result | {"config": result["config"] | {name: value}}
        Path("result.json").write_text(json.dumps(changed))
        with pytest.raises(ValueError, match=f"has {name}={value}"):
            page(Path())


def test_the_benchmarks_import_and_the_one_for_a_gpu_runs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    scripts = {path.stem: runpy.run_path(str(path)) for path in ROOT.glob("benchmarks/*.py")}
    options = Namespace(device=torch.device("cpu"), precision="auto", size=8, views=2, updates=1)
    *_, shares = scripts["update_speed"]["ours"](options)
    assert re.findall(r"(\w+) [\d.]+%", shares) == ["views", "losses", "buffer"]


def test_the_readme_example_runs_on_a_stand_in_for_cifar(monkeypatch, capsys):
    data = synthetic_data(per_class=1, test_per_class=1, size=8)
    splits = avalanche_dataset(data.train), avalanche_dataset(data.test)
    stand_in = partial(benchmarks.nc_benchmark, *splits, task_labels=False)
    monkeypatch.setattr(benchmarks, "SplitCIFAR10", stand_in)
    (code,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    exec(code, {})
    assert capsys.readouterr().out.count("Top1_Acc_Stream") == 5


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_demo(folder, capsys):
    assert main(["demo", "--data", str(folder)]) == 0
    printed = capsys.readouterr().out
    assert "120 images in" in printed and "so learning adds" in printed
    run_commands(printed.rpartition(": ")[2])
    assert Path("runs/demo-shapes/learning_curve.png").stat().st_size > 5000


def test_drop_in(example):
    assert example("drop_in.py").count("Top1_Acc_Stream") == 5


def test_custom_backbone(example, monkeypatch):
    def final_accuracy():
        printed = example("custom_backbone.py")
        assert "[8, 64]" in printed
        return float(re.findall(r"Top1_Acc_Stream\S+ = (\S+)", printed)[-1])

    trained = final_accuracy()
    kind, control = avalanche_ssocl.FastSSOCLStrategy, {"lr": 0, "rehearsals": 2}
    monkeypatch.setattr(avalanche_ssocl, "FastSSOCLStrategy", lambda **own: kind(**own | control))
    assert trained > final_accuracy() + 0.1


def test_compare_with_avalanche(example):
    rows = example("compare_with_avalanche.py", "--per-class", 20).splitlines()[-5:]
    assert [row.split()[:2] for row in rows] == [
        ["SSOCL-fast", "False"],
        *([name, "True"] for name in ("Naive", "Replay", "ER-ACE", "DER")),
    ]


def test_stream_to_classifier(folder):
    script = (ROOT / "examples/stream_to_classifier.sh").read_text()
    run_commands(script.replace("$data", str(folder)))
    assert Path("runs/classifier/result.json").exists()


def test_camera(example, tmp_path):
    data = synthetic_data(per_class=12, test_per_class=4, size=32)
    for split, images in (("train", data.train), ("test", data.test)):
        write_class_folders(tmp_path / "shapes" / split, images, data.classes)
    stand_in = {"method": "supervised", "backbone": "fastnet-small", "epochs": 0}
    ssocl("pretrain", data="synthetic", per_class=2, out="public", **stand_in)
    printed = example("camera.py", tmp_path / "shapes", "--encoder", "public", "--size", 32)
    rows = list(csv.DictReader(Path("runs/camera/predictions.csv").read_text().splitlines()))
    right = sum(Path(row["path"]).parent.name == row["label"] for row in rows)
    assert len(rows) == 40 and right > 8 and f"accuracy: {right / 40:.1%}" in printed
    classifier = avalanche_ssocl.load_classifier("runs/camera/classifier")
    assert sorted(classifier.classes) == sorted(data.classes)
    x = data.test.read().x
    exported = torch.export.load("runs/camera/classifier.pt2").module()
    assert exported(x)[0].equal(classifier(x).label)


def test_similar_images(example, folder):
    ssocl("run", data=folder, out="encoder", **QUICK)
    ssocl("embed", encoder="encoder", data=folder, out="all.npz")
    lines = example("similar_images.py", "all.npz", folder / "train/disc/0.png").splitlines()
    cosines = [float(line.split()[0]) for line in lines]
    assert len(cosines) == 5 and cosines == sorted(cosines, reverse=True)
