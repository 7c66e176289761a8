"""Other people's methods, classifiers and datasets, in runs, sweeps and reports."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import QUICK, arguments, refusal, ssocl

import avalanche_ssocl
from avalanche_ssocl.experiments.cli import main
from avalanche_ssocl.experiments.grid import read_grid
from avalanche_ssocl.runtime.formats import read_result

MINE = """
import torch
from torch.utils.data import TensorDataset

from avalanche_ssocl import FastSSOCLStrategy, FrozenStrategy
from avalanche_ssocl.heads import OnlineHead
from avalanche_ssocl.streams import synthetic_data


class Mine(FastSSOCLStrategy):
    def __init__(self, *, strength=2, **shared):
        super().__init__(temperature=strength / 10, **shared)


class Latest(OnlineHead):
    saved = ("examples",)

    def __init__(self):
        super().__init__()
        self.examples = {}

    def learn(self, features, labels):
        for feature, label in zip(features, labels.tolist()):
            self.examples[self.row_of(label)] = feature

    def row_scores(self, features):
        return -torch.cdist(features, torch.stack(list(self.examples.values())))


class Nearest(FrozenStrategy):
    def __init__(self, **shared):
        super().__init__(**shared)
        self.head = Latest()


def dark_and_light():
    labels = torch.arange(40) % 2
    images = torch.rand(40, 3, 16, 16, generator=torch.manual_seed(0)) / 9
    images += 0.8 * labels.view(-1, 1, 1, 1)
    return TensorDataset(images[:30], labels[:30]), TensorDataset(images[30:], labels[30:])
"""
SMALL = QUICK | {"data": "synthetic", "image_size": 16, "per_class": 2, "test_size": 20}


@pytest.fixture(autouse=True)
def my_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(MINE)


def test_a_method_and_its_settings_reach_the_result():
    command = arguments("run", out="a", **SMALL | {"method": "mine:Mine"})
    assert main([*command, "--set", "strength=3", "--set", "head-widths=[16, 8]"]) == 0
    result = read_result(Path("a"))
    expected = {
        "strength": 3,
        "temperature": 0.3,
        "head_widths": [16, 8],
        "n_views": 3,
        "lr": 0.016,
    }
    assert result["settings"].items() >= expected.items()
    assert result["config"]["method"] == "mine:Mine" and result["config"]["views"] == 3
    assert result["backward_passes"] == 3 * (10 + 20)  # New images, and then replayed ones too.


def test_python_writes_the_same_run_as_the_command_line():
    options = {key: value for key, value in SMALL.items() if key not in ("method", "data")}
    theirs = ssocl("run", out="a", **SMALL)
    ours = avalanche_ssocl.run(avalanche_ssocl.FastSSOCLStrategy, "synthetic", "b", **options)
    assert ours["config"] == theirs["config"] and ours == read_result(Path("b"))
    assert len({Path(out, "encoder.safetensors").read_bytes() for out in "ab"}) == 1
    scored = avalanche_ssocl.evaluate("a", "synthetic", "c", per_class=2, test_size=20)
    assert scored["top1"] == ours["top1"]
    assert list(avalanche_ssocl.report(["a", "b"], "report").Seeds) == ["1"]


def test_a_retuned_default_is_another_run_and_a_named_default_is_not(capsys):
    options = SMALL | {"method": "mine:Mine", "out": "runs/a"}
    first = ssocl("run", **options)
    assert ssocl("run", **options, views=3, lr=0.016, set="strength=2", readout="on") == first
    grid = "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in options.items() if key != "out"
    )
    Path("grid.toml").write_text("[[run]]\n" + grid)
    shutil.copytree("runs/a", Path("sweep", read_grid(Path("grid.toml"))[0].name))
    ssocl("sweep", "grid.toml", out="sweep")
    assert "1 cells, 1 finished" in capsys.readouterr().out
    Path("mine.py").write_text(MINE.replace("strength=2", "strength=2.5"))
    del sys.modules["mine"]
    assert "the setting strength was 2, now 2.5" in refusal(capsys, "run", **options)
    assert "1 of 1 cells failed" in refusal(capsys, "sweep", "grid.toml", out="sweep")


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"views": 3}, []),
        ({"views": 7}, ["n_views"]),
        ({"views": 7, "set": "patches=true"}, ["patches"]),
        ({"views": 3, "set": "patches=true"}, ["n_views", "patches"]),
    ],
)
def test_a_default_that_hangs_on_another_setting_is_no_change(options, changed):
    result = ssocl("run", out="a", **SMALL | options)
    assert sorted(result["config"]["set"].keys() & {"n_views", "patches"}) == changed


def test_a_method_need_not_offer_its_parents_settings():
    class Fixed(avalanche_ssocl.FastSSOCLStrategy):
        def __init__(
            self, *, model=None, evaluator=None, device=None, precision="auto", seed=0,
            train_mb_size=100, eval_mb_size=100, knn_bank=None, validation=None,
            image_size=None, framing=None,
        ):  # fmt: skip
            super().__init__(backbone="fastnet-small", **self.given)

    result = avalanche_ssocl.run(Fixed, "synthetic", "a", per_class=1, test_size=20)
    assert result["settings"]["n_views"] == 3 and result["config"]["set"] == {}


@pytest.mark.parametrize("method", ["slda", "scale", "minred"])
def test_naming_the_default_backbone_changes_nothing(method):
    options = {"method": method, "data": "synthetic", "per_class": 1, "test_size": 20}
    options |= {"image_size": 16} | ({} if method == "slda" else {"rehearsals": 1})
    results = [ssocl("run", out=str(b), backbone=b, **options) for b in (None, "resnet18")]
    assert results[0]["config"] == results[1]["config"]
    assert len({Path(out, "metrics.csv").read_text() for out in ("None", "resnet18")}) == 1


def test_the_readout_can_be_switched_for_any_method():
    widths = [
        ssocl("run", out=method + choice, **SMALL | {"method": method}, readout=choice)
        for method, choice in (("scale", "on"), ("ssocl-fast", "off"))
    ]
    assert [result["feature_width"] for result in widths] == [704, 128]


def test_a_classifier_on_a_dataset_of_ones_own():
    options = {
        "method": "mine.py:Nearest",
        "data": "mine:dark_and_light",
        "backbone": "fastnet-small",
    }
    result = ssocl("run", out="a", **options)
    assert (result["top1"], result["images"], result["config"]["data"]) == (
        100,
        30,
        options["data"],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "absent:Mine"}, "cannot import absent"),
        ({"method": "yours.py:Mine"}, "there is no file"),
        ({"method": "mine:Yours"}, "has no Yours"),
        ({"method": "avalanche.training:Naive"}, "subclass SelfSupervisedStrategy"),
        ({"set": "temprature=1"}, "did you mean 'temperature'"),
        ({"set": "temperature=warm"}, "temperature must be a number"),
        ({"set": "temperature"}, "KEY=VALUE"),
        ({"set": "readout=maybe"}, "readout must be"),
        ({"set": "rehearsals=2"}, "--rehearsals and the setting rehearsals disagree"),
        ({"set": "model=x"}, "unknown setting"),
    ],
)
def test_mistakes_are_named(change, message, capsys):
    assert message in refusal(capsys, "run", out="a", **SMALL | change)


def test_the_examples_run_in_a_sweep_beside_ours():
    shutil.copytree(Path(__file__).parents[1] / "examples", "examples")
    grid = Path("examples/own_methods.toml")
    small = "per_class = 4\ntest_size = 20\nimage_size = 16"
    grid.write_text(grid.read_text().replace("per_class = 100", small))
    ssocl("sweep", grid, out="runs")
    ssocl("report", "runs", out="report")
    table = pd.read_csv("report/results.csv", keep_default_na=False)
    assert list(table.method) == [
        *["examples/byol.py:BYOL"] * 2,
        "examples/vicreg.py:VICReg",
        "ssocl-fast",
    ]
    assert list(table.settings[:2]) == ["", "momentum=0.9"]
    assert set(table.feature_width) == {704}
    for name in ("byol", "vicreg"):
        assert len(Path(f"examples/{name}.py").read_text().splitlines()) < 40


def test_a_grids_settings_multiply():
    Path("grid.toml").write_text(
        '[defaults]\ndata = "synthetic"\nset.temperature = [0.1, 0.2]\n'
        '[[run]]\nmethod = "ssocl"\nreadout = false\nset = { head_widths = [[8], [8, 4]] }\n'
    )
    cells = [cell.arguments(Path()) for cell in read_grid(Path("grid.toml"))]
    assert [tuple(cell["settings"].values()) for cell in cells] == [
        (temperature, widths) for temperature in (0.1, 0.2) for widths in ([8], [8, 4])
    ]
    assert cells[0]["readout"] is False


def test_a_result_of_format_1_gains_its_settings():
    result = read_result(Path(__file__).parent / "stored/format-1")
    expected = {"rehearsals": 1, "n_views": 3, "lr": 0.012, "mem_size": 30, "buffer": "reservoir"}
    assert result["settings"].items() >= expected.items()
