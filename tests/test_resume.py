import copy
import errno
import json
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from avalanche.checkpointing import maybe_load_checkpoint, save_checkpoint
from avalanche.evaluation.metrics import accuracy_metrics, forgetting_metrics
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin
from helpers import (
    LABEL_FREE,
    LABELLED,
    QUICK,
    arguments,
    differences,
    experiences,
    refusal,
    relocate,
    ssocl,
    tiny,
    tiny_net,
    with_keys_of,
    write_image,
)

from avalanche_ssocl import load_encoder, online_benchmark, pretrain
from avalanche_ssocl.evaluation import diagnostic_metrics
from avalanche_ssocl.experiments import sweep
from avalanche_ssocl.experiments.cli import main
from avalanche_ssocl.experiments.stream_job import StreamJob
from avalanche_ssocl.runtime import files
from avalanche_ssocl.runtime.files import load_state, save_state
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.formats import read_result

STORED = Path(__file__).parent / "stored"


def watched(name, **options):
    metrics = [accuracy_metrics(stream=True), forgetting_metrics(stream=True), diagnostic_metrics()]
    return tiny(name, evaluator=EvaluationPlugin(*metrics, loggers=[BaseLogger()]), **options)


def carry_on(strategy, benchmark, stop=None):
    for experience in benchmark.train_stream[strategy.clock.train_exp_counter : stop]:
        strategy.train(experience)
        strategy.eval(benchmark.test_stream)
    return strategy


@pytest.mark.parametrize("stop", [0, 1, 3])
@pytest.mark.parametrize("name", LABEL_FREE + LABELLED)
def test_state_dict_resumes_bit_for_bit(name, stop, shapes, tmp_path):
    benchmark = online_benchmark(shapes, batch_size=10, per_class=5)
    options = {"n_views": 2, "rehearsals": 1} if name in LABEL_FREE else {}
    unbroken = carry_on(watched(name, **options), benchmark, stop)
    save_state(tmp_path / "state", unbroken.state_dict())
    resumed = watched(name, model=tiny_net(seed=1), seed=5, **options)
    resumed.load_state_dict(load_state(tmp_path / "state"))
    ends = [carry_on(strategy, benchmark).state_dict() for strategy in (unbroken, resumed)]
    assert not differences(*ends)


def test_resume_in_the_middle_of_an_ordinary_experience(shapes):
    class Saver:
        def on_stream_batch(self, strategy):
            if strategy.batches == 5:
                self.state = copy.deepcopy(strategy.state_dict())

    stream, saver = experiences(*shapes.train.read()[:2]), Saver()
    unbroken, resumed = tiny(plugins=[saver]), tiny()
    unbroken.train(stream)
    resumed.load_state_dict(saver.state)
    resumed.train(stream[resumed.clock.train_exp_counter :])
    assert resumed.images == 120
    assert not differences(unbroken.objective.state_dict(), resumed.objective.state_dict())


@pytest.mark.parametrize("name", ["SSOCLStrategy", "FastSSOCLStrategy", "SCALEStrategy", *LABELLED])
def test_avalanches_own_checkpoints(name, folder, tmp_path):
    benchmark = online_benchmark(folder, batch_size=10, per_class=5)
    unbroken = carry_on(watched(name), benchmark, 3)
    save_checkpoint(unbroken, tmp_path / "saved.pkl")
    resumed, done = maybe_load_checkpoint(watched(name), tmp_path / "saved.pkl")
    assert done == 3 and (tmp_path / "saved.pkl").stat().st_size < 30e6
    ends = [carry_on(strategy, benchmark).state_dict() for strategy in (unbroken, resumed)]
    assert not differences(*ends)


def outcome(out):
    result = json.loads((out / "result.json").read_text())
    curve = [{k: v for k, v in point.items() if k != "train_seconds"} for point in result["curve"]]
    stored = [(out / name).read_bytes() for name in ("encoder.safetensors", "metrics.csv")]
    return curve, result["buffer_classes"], result["updates"], stored


LONG = QUICK | {"batch_size": 3, "eval_every": 7, "gradients": True, "buffer": "cosine"}


@pytest.fixture(scope="module")
def unbroken(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert ssocl("run", data=folder, out=out, **LONG)["resumed_from"] == 0
    return outcome(out)


def newest(out):
    return max((int(path.stem[-9:]) for path in out.glob("checkpoint*")), default=-1)


def command_process(command, errors):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Even under nohup.
    with errors.open("w") as file:
        os.dup2(file.fileno(), 2)
    sys.exit(main(command))


def interrupt(folder, out, when, number, **options):
    """Signal a run in a process of its own, which is forked so that the imports are paid once."""
    command = arguments("run", data=folder, out=out, **LONG, **options)
    errors = out.with_suffix(".errors")
    process = sweep._launcher().Process(target=command_process, args=(command, errors))
    process.start()
    while not when():
        assert process.is_alive(), errors.read_text()
        time.sleep(0.001)
    os.kill(process.pid, number)
    process.join()
    return errors.read_text(), process.exitcode


def test_sigkill_at_random_moments_and_during_a_save(folder, unbroken, tmp_path):
    rng = random.Random(0)
    for during_save in (False, True, False):
        target, delay = newest(tmp_path) + rng.randint(3, 8), rng.uniform(0, 0.05)

        def when(target=target, delay=delay, during_save=during_save):
            if newest(tmp_path) < target:
                return False
            return any(tmp_path.glob(".partial-*")) if during_save else not time.sleep(delay)

        interrupt(folder, tmp_path, when, signal.SIGKILL, checkpoint_every=1)
    assert ssocl("run", data=folder, out=tmp_path, **LONG)["resumed_from"] > 5
    assert outcome(tmp_path) == unbroken
    assert len(list(tmp_path.glob("checkpoint*"))) == 2 and not any(tmp_path.glob(".partial-*"))


def test_ctrl_c_sigterm_and_sighup_save_first(folder, unbroken, tmp_path):
    log = tmp_path / "metrics.csv"
    moments = {signal.SIGINT: "\n3,", signal.SIGHUP: "\n12,", signal.SIGTERM: "\n20,"}
    for number, update in moments.items():
        reached = lambda update=update: log.exists() and update in log.read_text()  # noqa: E731
        errors, status = interrupt(folder, tmp_path, reached, number)
        assert status == 130 and f"saved at step {newest(tmp_path)}" in errors
        assert "Traceback" not in errors
    assert ssocl("run", data=folder, out=tmp_path, **LONG)["resumed_from"] >= 20
    assert outcome(tmp_path) == unbroken


def test_a_full_disk_and_a_truncated_checkpoint_leave_the_previous_one(
    folder, unbroken, tmp_path, monkeypatch, capsys
):
    def fill_up(tensors, path, metadata, save=files.save_file):
        if path.name < "checkpoint-000000030":
            return save(tensors, path, metadata)
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"data": folder, "out": tmp_path, "checkpoint_every": 10, **LONG}
    with monkeypatch.context() as patch:
        patch.setattr(files, "save_file", fill_up)
        line = refusal(capsys, "run", **options)
    assert "No space left" in line and "checkpoint-000000020.safetensors, is still usable" in line
    latest = tmp_path / "checkpoint-000000020.safetensors"
    latest.write_bytes(latest.read_bytes()[:-100])
    assert ssocl("run", **options)["resumed_from"] == 10
    assert "using the previous checkpoint" in capsys.readouterr().err
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize("method", ["slda", "softmax", "remind"])
def test_labelled_runs_resume(method, folder, tmp_path, monkeypatch, capsys):
    ssocl(
        "pretrain",
        method="swav",
        data=folder,
        out=tmp_path / "e",
        classes=3,
        epochs=0,
        backbone="fastnet",
    )
    options = {"method": method, "data": folder, "encoder": tmp_path / "e", "batch_size": 10}
    options |= {"per_class": 5, "checkpoint_every": 1}
    whole = ssocl("run", out=tmp_path / "a", **options)
    with monkeypatch.context() as patch:
        patch.setattr(StreamJob, "finish", lambda *_: 1 / 0)
        refusal(capsys, "run", out=tmp_path / "b", **options)
    max((tmp_path / "b").glob("checkpoint*")).unlink()
    resumed = ssocl("run", out=tmp_path / "b", **options)
    assert resumed["resumed_from"] == whole["batches"] - 1 and whole["base_images"] == 15
    ends = [load_state(max((tmp_path / out).glob("checkpoint*")))["strategy"] for out in "ab"]
    assert not differences(*ends)


def test_two_runs_cannot_write_one_folder(folder, tmp_path, capsys):
    with RunFolder(tmp_path, {"command": "run"}):
        assert "another run" in refusal(capsys, "run", data=folder, out=tmp_path, **QUICK)


def test_checkpoints_do_not_grow_with_the_dataset(folder, tmp_path):
    for count in (4, 12):
        ssocl("run", data=folder, out=tmp_path / str(count), per_class=count, **QUICK)
    small, large = (max((tmp_path / n).glob("checkpoint*")).stat().st_size for n in ("4", "12"))
    assert large - small < 2000


def stored_run(out):
    options = {"method": "ssocl-fast", "data": "synthetic", "encoder": STORED / "format-1"}
    options |= {"per_class": 3, "test_size": 20, "batch_size": 10, "mem_size": 15}
    return ssocl("run", out=out, precision="float32", checkpoint_every=2, **options)


def stored_pretrain(out):
    options = {"per_class": 3, "image_size": 16, "epochs": 1, "batch_size": 9}
    pretrain("supervised", "synthetic", out, model=tiny_net(), checkpoint_every=2, **options)
    return read_result(out)


@pytest.mark.parametrize("command", [stored_run, stored_pretrain])
def test_unfinished_folders_of_format_1_still_resume(command, tmp_path):
    out = shutil.copytree(STORED / "format-1" / command.__name__, tmp_path / "out")
    if command is stored_run:
        relocate(out / "config.json", encoder=STORED.resolve() / "format-1")
    result = command(out)
    assert result["resumed_from"] == 2
    assert result["updates"] == {stored_run: 12, stored_pretrain: 3}[command]


def test_a_run_of_format_1_keeps_its_reading_of_a_folder(tmp_path):
    """It took dates for classes, held out a random fifth, and cut out the centre."""
    frames = torch.stack([torch.arange(3 * 16 * 28) * step % 251 for step in range(1, 31)])
    frames = frames.byte().view(30, 3, 16, 28)
    for index, frame in enumerate(frames):
        write_image(tmp_path / f"frames/2026-05-0{index // 10 + 1}/{index}.png", frame)
    out = shutil.copytree(STORED / "format-1/stored_folder_run", tmp_path / "out")
    places = {"data": tmp_path.resolve() / "frames", "encoder": STORED.resolve() / "format-1"}
    relocate(out / "config.json", **places)
    options = {"method": "ssocl-fast", "batch_size": 6, "mem_size": 15, "precision": "float32"}
    result = ssocl("run", out=out, **places, **options)
    assert (result["resumed_from"], result["images"], result["test_size"]) == (2, 24, 6)
    stored = load_state(max(out.glob("checkpoint*")))["strategy"]["buffer"]["columns"]["0"]
    assert all(any(image.equal(frame[..., 6:22]) for frame in frames) for image in stored)


def test_a_fast_run_that_overgrew_carries_on():
    """0.1.0 stopped near such weights, when the squares of its variances overflowed."""
    strategy, stream = tiny("FastSSOCLStrategy"), experiences(torch.rand(40, 3, 16, 16))
    weight = strategy.model[0][0].weight
    weight.data *= 1e11
    strategy.train(stream)
    strategy.state_dict()
    before = weight.norm().item()
    strategy.train(stream)
    assert strategy.guard.skipped == 0 and weight.norm() < 0.98 * before


def test_files_of_format_1_still_open():
    expected = load_state(STORED / "format-1/expected.safetensors")
    encoder = load_encoder(STORED / "format-1")
    torch.testing.assert_close(encoder(expected["images"]), expected["features"], atol=1e-4, rtol=0)
    assert read_result(STORED / "format-1")["images"] == 120
    for name in ("SSOCLStrategy", "SLDAStrategy", "OnlineSoftmaxStrategy", "REMINDStrategy"):
        state, strategy = load_state(STORED / f"format-1/{name}.safetensors"), tiny(name)
        strategy.load_state_dict(state)
        for _, metric in state["evaluator"]["metrics"]:
            del metric["tally"], metric["per_class"]  # Scratch space, and an argument.
        assert not differences(state, with_keys_of(state, strategy.state_dict()))
        strategy.train(experiences(expected["images"], torch.arange(4)))
        assert strategy.images == 24
