import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import QUICK, refusal, ssocl, write_image
from test_streams import write_video

from avalanche_ssocl import load_encoder
from avalanche_ssocl.buffers import BUFFERS
from avalanche_ssocl.data import DATASETS, files
from avalanche_ssocl.experiments import commands, options


@pytest.fixture(scope="module")
def trained(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return out, ssocl("run", data=folder, out=out, **QUICK)


def test_help_imports_nothing_heavy():
    code = "import sys; from avalanche_ssocl.experiments import cli; cli.parse(['demo'])"
    code += "; assert not {'torch', 'numpy'} & sys.modules.keys(); cli.main(['run', '--help'])"
    assert "--mem-size" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_report_needs_no_torch():
    code = "import sys, avalanche_ssocl.reports.page; assert 'torch' not in sys.modules"
    assert subprocess.call([sys.executable, "-c", code]) == 0


def test_the_option_table_matches_the_library():
    known = options.options_of(commands.run)
    assert set(known["buffer"].kind) == {*BUFFERS, "none"}
    assert all(name in known["data"].help for name in DATASETS)
    unreachable = {
        name
        for command in commands.COMMANDS.values()
        for name in options.defaults_of(command).keys() - options.options_of(command).keys()
    }
    assert unreachable == {"settings", "model", "progress", "grid", "folders"}


def test_result_file(trained):
    _, result = trained
    counts = {"format": 2, "images": 120, "updates": 12, "resumed_from": 0, "bank_size": 120}
    assert result.items() >= {**counts, "test_size": 60, "image_size": 16}.items()
    assert sum(result["buffer_classes"].values()) == 30 and len(result["buffer_classes"]) == 10
    assert min(result[key] for key in ("train_seconds", "eval_seconds", "peak_memory_mb")) > 0
    by_class = list(result["top1_by_class"].values())
    assert result["top1"] == pytest.approx(np.mean(by_class), abs=0.01) and len(by_class) == 10
    assert (
        result["top5"] > result["top1"] > 15 and result["curve"][0]["top1"] == result["top1_before"]
    )
    assert (
        result["config"]["rehearsals"] == 1
        and result["versions"]["torch"] == torch.__version__.split("+")[0]
    )


def test_the_same_command_is_recalled_and_another_is_refused(trained, folder, capsys):
    out, result = trained
    assert ssocl("run", data=folder, out=out, **QUICK) == result
    assert "seed was 0, now 1" in refusal(capsys, "run", data=folder, out=out, seed=1, **QUICK)


@pytest.mark.parametrize("name", ["metrics.csv", "config.json", "encoder.safetensors"])
def test_other_peoples_files_are_not_overwritten(name, folder, tmp_path, capsys):
    (tmp_path / name).write_text("[1]")
    assert "use a new folder" in refusal(capsys, "run", data=folder, out=tmp_path, **QUICK)
    assert (tmp_path / name).read_text() == "[1]"


def test_changed_files_are_a_different_run(folder, tmp_path, capsys):
    data = shutil.copytree(folder, tmp_path / "data")
    (data / "train/disc/bad.png").write_text("no")
    result = ssocl("run", data=data, out=tmp_path / "out", **QUICK)
    assert (result["images"], list(result["skipped_files"])) == (
        120,
        [str(data / "train/disc/bad.png")],
    )
    write_image(data / "train/disc/new.png")
    assert "data_digest" in refusal(capsys, "run", data=data, out=tmp_path / "out", **QUICK)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": "no/such/folder"}, "no/such/folder"),
        ({"data": ""}, "--data is empty"),
        ({"method": "sscl"}, "did you mean 'ssocl'"),
        ({"views": 1}, "--views must be at least 2"),
        ({"rehearsal": 2}, "--rehearsal"),
        ({"device": "cuda:99"}, "not available"),
        ({"encoder": "no/such/run", "backbone": None}, "no/such/run"),
        ({"holdout": 500}, "holdout"),
        ({"method": "slda"}, "--rehearsals does not apply to slda"),
        ({"views": 1000, "image_size": 512, "batch_size": 10_000}, "lower n_views"),
        ({"views": 10**10}, "--views must be at most 1,000"),
        ({"image_size": 8000}, "--image-size must be at most 2,048"),
        ({"mem_size": 10**30}, "--mem-size must be at most"),
        ({"mem_size": 10**8, "image_size": 512}, "a buffer of 100,000,000 images"),
        ({"rehearsals": 1e12}, "--rehearsals must be at most"),
    ],
)
def test_mistakes_get_one_line(change, message, folder, tmp_path, capsys):
    assert message in refusal(capsys, "run", **{"data": folder, "out": tmp_path, **QUICK, **change})


@pytest.mark.parametrize(
    "change",
    [
        {"method": "ssocl", "mcc_as_printed": True, "augment": "lightly", "mode": "stream+replay"},
        {"method": "emp-ssl", "order": "seq-bl"},
        {"method": "minred", "order": "seq-cc", "class_order_seed": 1},
        {"method": "scale", "order": "iid"},
        {"method": "simsiam", "order": "iid", "gradients": True},
    ],
)
def test_every_method_gives_an_encoder(change, folder, tmp_path):
    small = {"views": 2, "max_batches": 2, "bank_size": 20, "holdout": 10}
    result = ssocl("run", data=folder, out=tmp_path, **QUICK | small | change)
    assert (result["updates"], result["bank_size"], result["test_size"]) == (2, 20, 10)
    assert load_encoder(tmp_path).size == 16


def test_eval_repeats_the_runs_score(trained, folder, tmp_path):
    out, result = trained
    assert ssocl("eval", encoder=out, data=folder, out=tmp_path / "a")["top1"] == result["top1"]
    linear = ssocl(
        "eval", encoder=out, data=folder, out=tmp_path / "b", probe="linear", average_pool=True
    )
    assert (linear["feature_width"], result["feature_width"]) == (128, 704)
    assert linear["test_size"] == 60
    seen = ssocl(
        "eval", encoder=out, data=folder / "train", out=tmp_path / "c", probe="linear", lr=3
    )
    assert seen["bank_size"] == 100 and seen["top5"] > 60


def test_embed(trained, folder, tmp_path):
    ssocl(
        "embed",
        encoder=trained[0],
        data=folder / "test",
        out=tmp_path / "f.npz",
        precision="float32",
    )
    stored = np.load(tmp_path / "f.npz")
    image = files.decode(str(stored["paths"][7]))
    assert len(stored["features"]) == len(stored["paths"]) == 60
    np.testing.assert_allclose(
        stored["features"][7], load_encoder(trained[0])(image[None])[0].detach(), atol=1e-4
    )


def test_flat_folders_and_videos_need_no_labels(folder, tmp_path, capsys):
    frames = list(np.random.default_rng(0).integers(0, 255, (50, 32, 48, 3), np.uint8))
    write_video(tmp_path / "clip.mp4", frames)
    video = ssocl("run", data=tmp_path / "clip.mp4", out=tmp_path / "a", frame_stride=2, **QUICK)
    flat = ssocl("run", data=folder / "train/disc", out=tmp_path / "b", **QUICK)
    assert (video["images"], flat["images"]) == (25, 12)
    assert video["top1"] is flat["top1"] is flat["top1_before"] is None
    line = refusal(capsys, "run", method="slda", data=folder / "train/disc", out=tmp_path / "c")
    assert "needs labels" in line


def test_k_and_the_temperature_reach_the_vote(trained, folder, tmp_path):
    options = {"data": folder, "knn_k": 1, "knn_temperature": 0.5}
    online = ssocl("run", out=tmp_path / "a", **QUICK, **options)
    offline = ssocl("eval", encoder=trained[0], out=tmp_path / "b", **options)
    assert online["top1"] == online["top5"] == offline["top1"] == offline["top5"]
    assert online["settings"]["knn_temperature"] == 0.5
