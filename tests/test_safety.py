"""A result belongs to its data, and nothing is lost."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from avalanche.checkpointing import save_checkpoint
from helpers import QUICK, arguments, experiences, refusal, ssocl, tiny, tiny_net, write_image

from avalanche_ssocl import load_encoder, save_encoder
from avalanche_ssocl.data import files, load_data
from avalanche_ssocl.data.content import file_key
from avalanche_ssocl.evaluation import MetricsCSVLogger, OnlineAccuracy, make_evaluator
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.cache import FeatureCache, default_cache_path
from avalanche_ssocl.runtime.files import load_state, save_state
from avalanche_ssocl.runtime.folder import RunFolder


@pytest.fixture(scope="module")
def finished(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    ssocl("run", data=folder, out=out, **QUICK)
    return out


def zero_the_end(path, count=64):
    path.write_bytes(path.read_bytes()[:-count] + bytes(count))


@pytest.mark.parametrize(("name", "size"), [("a.jpg", 9000), ("a.bmp", 3_000_000)])
def test_one_changed_byte_changes_a_small_or_uncompressed_files_key(name, size, tmp_path):
    content, keys = bytearray(size), set()
    for place in np.random.default_rng(0).choice(size, 9, replace=False):
        content[place] = 1
        (tmp_path / name).write_bytes(content)
        keys.add(file_key(str(tmp_path / name)))
    assert len(keys) == 9


def test_data_is_known_by_content_and_class_and_not_by_place(folder, finished, tmp_path, capsys):
    out, data = shutil.copytree(finished, tmp_path / "out"), shutil.copytree(folder, tmp_path / "d")
    assert ssocl("run", data=data, out=out, **QUICK)["images"] == 120
    assert "already finished" in capsys.readouterr().err
    write_image(next(data.glob("train/moon/*")))
    assert "have changed" in refusal(capsys, "run", data=data, out=out, **QUICK)
    digest = load_data(data).digest()
    for split in ("train", "test"):
        (data / split / "moon").rename(data / split / "moons")
    assert load_data(data).digest() != digest


def test_a_large_dataset_is_known_by_its_sizes_and_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_HASHED_FILES", 2)
    monkeypatch.setattr(files, "_SIGNATURE_SAMPLE", 2)
    digests = []
    for contents in ("abc", "abc", "xbc", ["a", "bb", "c"]):
        for index, content in enumerate(contents):
            (tmp_path / f"{index}.pgm").write_text(f"P5 1 1 255 {content}")
        digests.append(load_data(tmp_path).digest())
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_report_keeps_every_encoder_and_never_mixes_data(folder, finished, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other" / folder.name)
    write_image(next(other.glob("test/moon/*")))
    ssocl("run", data=folder, out=tmp_path / "seed1", seed=1, **QUICK)
    for index, (encoder, data) in enumerate(
        [(finished, folder), (tmp_path / "seed1", folder), (finished, other), (finished, other)]
    ):
        ssocl("eval", encoder=encoder, data=data, out=tmp_path / f"evals/{index}")
    ssocl("report", tmp_path / "evals", out=tmp_path / "report")
    rows = list(csv.DictReader((tmp_path / "report/results.csv").read_text().splitlines()))
    assert sorted(row["seeds"] for row in rows) == ["1", "2"]
    assert rows[0]["settings"] != rows[1]["settings"]


def test_a_report_takes_names_that_are_not_utf_8(finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    text = (out / "result.json").read_text().replace("moon", "caf\\udce9")
    (out / "result.json").write_text(text.replace("shapes", "caf\\udce9"))
    ssocl("report", out, out=tmp_path / "report")
    assert "caf\\xe9" in (tmp_path / "report/index.html").read_text()


def test_a_sweep_notices_changed_and_missing_data(folder, tmp_path, capsys):
    data, grid = shutil.copytree(folder, tmp_path / "data"), tmp_path / "grid.toml"
    grid.write_text(f'[[run]]\nmethod = "slda"\nbackbone = "fastnet-small"\ndata = "{data}"\n')
    for _ in range(2):
        ssocl("sweep", grid, out=tmp_path / "out")
    assert "1 cells, 1 finished" in capsys.readouterr().out
    write_image(next(data.glob("train/moon/*")))
    assert "1 of 1 cells failed" in refusal(capsys, "sweep", grid, out=tmp_path / "out")
    shutil.rmtree(data)
    assert "is not a folder" in refusal(capsys, "sweep", grid, out=tmp_path / "new", dry_run=True)


def test_data_that_is_briefly_away_stops_the_run_and_loses_nothing(
    folder, finished, tmp_path, monkeypatch, capsys
):
    data, after_step = shutil.copytree(folder, tmp_path / "data"), RunFolder.after_step

    def unplug(self, step, *rest):
        after_step(self, step, *rest)
        if step == 3:
            data.rename(tmp_path / "away")

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "after_step", unplug)
        patch.setattr(files, "MOST_KEPT_BYTES", 0)  # A small folder would be in memory by now.
        assert "cannot read" in refusal(capsys, "run", data=data, out=tmp_path / "out", **QUICK)
    result = ssocl("run", data=tmp_path / "away", out=tmp_path / "out", **QUICK)
    assert result["resumed_from"] in (3, 4) and result["images"] == 120
    weights = (out / "encoder.safetensors" for out in (finished, tmp_path / "out"))
    assert len({path.read_bytes() for path in weights}) == 1


def test_a_closed_pipe_does_not_stop_a_run(folder, tmp_path):
    command = arguments("run", data=folder, out=tmp_path, max_batches=2, **QUICK)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "avalanche_ssocl", *command], stdout=writer, stderr=writer
    )
    os.close(writer)
    assert done.returncode == 0 and (tmp_path / "result.json").exists()


def test_zeroed_blocks_are_noticed(tmp_path):
    save_state(tmp_path / "state", {"weights": torch.ones(100)})
    save_encoder(Encoder(tiny_net(), 16), tmp_path)
    for name, load in (
        ("state", load_state),
        ("encoder.safetensors", lambda path: load_encoder(path, tiny_net())),
    ):
        zero_the_end(tmp_path / name)
        with pytest.raises(ValueError, match="checksum"):
            load(tmp_path / name)


@pytest.mark.parametrize("harm", [zero_the_end, os.remove])
def test_a_finished_run_writes_its_lost_encoder_again(harm, folder, finished, tmp_path):
    pretrain = {"method": "swav", "backbone": "fastnet-small", "epochs": 0}
    ssocl("pretrain", data=folder, out=tmp_path / "pretrain", **pretrain)
    shutil.copytree(finished, tmp_path / "run")
    for command, options in (("run", QUICK), ("pretrain", pretrain)):
        whole = (path := tmp_path / command / "encoder.safetensors").read_bytes()
        harm(path, 2000) if harm is zero_the_end else harm(path)
        ssocl(command, data=folder, out=tmp_path / command, **options)
        assert path.read_bytes() == whole


def test_our_files_follow_the_umask(finished, tmp_path):
    (tmp_path / "plain").touch()
    modes = {path.stat().st_mode for path in finished.glob("*.safetensors")}
    assert modes == {(tmp_path / "plain").stat().st_mode}


def test_a_full_disk_at_the_first_checkpoint_is_named(tmp_path):
    def full():
        raise OSError("No space left on device")

    with pytest.raises(OSError, match=r"on device$"):
        RunFolder(tmp_path, {}).save(0, full)


def test_files_that_we_did_not_write_are_left_alone(folder, finished, tmp_path, capsys):
    def theirs(name, text="mine"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        kept[tmp_path / name] = text
        return (tmp_path / name).parent

    kept = {}
    out = theirs("a/config.json", '{"command": "train.sh"}')
    assert "no run of ours" in refusal(capsys, "run", data=folder, out=out, **QUICK)
    theirs("b/.partial-download/x")
    ssocl("run", data=folder, out=theirs("b/.lock"), max_batches=1, **QUICK)
    ssocl("run", data=folder, out=theirs("b/checkpoint-best.safetensors"), max_batches=1, **QUICK)
    theirs("c/figures/001-learning-curve.png")
    assert "not part of" in refusal(capsys, "report", finished, out=tmp_path / "c")
    with pytest.raises(FileExistsError):
        save_encoder(Encoder(tiny_net(), 16), theirs("d/encoder.json", '{"a": 1}'))
    logger = MetricsCSVLogger(theirs("e/metrics.csv") / "metrics.csv")
    with pytest.raises(FileExistsError):
        strategy = tiny(
            "SLDAStrategy", evaluator=make_evaluator(OnlineAccuracy(), loggers=[logger])
        )
        strategy.eval(experiences(torch.rand(2, 3, 16, 16), torch.arange(2)))
    FeatureCache(theirs("f/notes.db") / "notes.db").through(b"", torch.sin, torch.ones(2, 3))
    assert {path: path.read_text() for path in kept} == kept

    np.savez(tmp_path / "labels.npz", mine=np.arange(3))
    options = {"encoder": finished, "data": folder / "test/moon"}
    assert "not written by" in refusal(capsys, "embed", out=tmp_path / "labels.npz", **options)
    for _ in range(2):
        ssocl("embed", out=tmp_path / "ours.npz", **options)


@pytest.mark.parametrize(
    "damaged", [slice(0, 100), slice(18, 100), slice(16384, 32768), slice(-3000, -2900)]
)
def test_a_damaged_cache_gives_the_right_features_and_is_rebuilt(damaged):
    path, x = default_cache_path(), torch.rand(20, 500)
    FeatureCache(path).through(b"", torch.sin, x)
    content = bytearray(path.read_bytes())
    content[damaged] = bytes(len(content[damaged]))
    path.write_bytes(content)
    assert FeatureCache(path).through(b"", torch.sin, x).equal(x.sin())
    assert FeatureCache(path).through(b"", None, x).equal(x.sin())


def test_a_full_cache_makes_room_for_new_features(tmp_path, monkeypatch):
    monkeypatch.setattr("avalanche_ssocl.models.cache.CACHE_BYTES", 2**21)
    cache, computed = FeatureCache(tmp_path / "cache"), []

    def misses(key, x):
        computed.clear()
        for part in x.split(10):
            found = cache.through(key, lambda rows: computed.extend(rows) or rows.sin(), part)
            assert found.equal(part.sin())
        return len(computed)

    large, small = torch.rand(400, 2048), torch.rand(30, 2048)
    assert misses(b"old", large) == 400 > misses(b"old", large)
    assert (tmp_path / "cache").stat().st_size <= 2**21
    assert 0 in [misses(b"new", small) for _ in range(20)]


def test_a_cache_with_the_first_releases_pages_is_still_used(tmp_path, monkeypatch):
    x = torch.rand(5, 50)
    with monkeypatch.context() as patch:
        patch.setattr("avalanche_ssocl.models.cache._PAGE_BYTES", 16384)
        FeatureCache(tmp_path / "cache").through(b"", torch.sin, x)
    assert FeatureCache(tmp_path / "cache").through(b"", None, x).equal(x.sin())


def test_a_second_strategy_leaves_the_firsts_encoder_whole():
    x = torch.rand(20, 3, 16, 16)
    first = tiny("FastSSOCLStrategy", model=None)
    first.train(experiences(x))
    before = first.embed(x)
    tiny(model=first.encoder, image_size=24).train(experiences(x))
    assert first.embed(x).equal(before) and before.shape[1] == 2040


def test_avalanches_checkpoint_holds_only_the_filled_rows(tmp_path):
    strategy = tiny()
    strategy.train(experiences(torch.rand(20, 3, 32, 32), torch.arange(20)))
    save_checkpoint(strategy, tmp_path / "a.pkl")
    assert (tmp_path / "a.pkl").stat().st_size < 2e6


def test_online_softmax_stops_when_it_diverges():
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        strategy = tiny("OnlineSoftmaxStrategy", lr=1e30)
        strategy.train(experiences(torch.rand(20, 3, 16, 16), torch.arange(20) % 2))
