import json
import os
import subprocess
import sys

import distributed_worker
import pandas as pd
import pytest
import torch
from helpers import LABEL_FREE, QUICK, arguments, differences, ssocl, tiny_net
from processes import LOOPBACK, free_port, run_script


def torchrun(*command):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", *map(str, command)]
    environment = os.environ | LOOPBACK
    done = subprocess.run(launch, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, [line for line in done.stderr.splitlines() if "Error" in line]
    return done.stdout


@pytest.fixture(scope="module")
def runs(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    run_script(distributed_worker.__file__, folder, out, ranks=2)
    return distributed_worker.train_everything(folder), *(torch.load(out / f"{r}.pt") for r in "01")


@pytest.mark.parametrize("name", [*LABEL_FREE, "supervised", "moco-v2", "barlow-twins", "swav"])
def test_two_ranks_learn_what_one_does(runs, name):
    alone, first, second = (run[name] for run in runs)
    assert not differences(first["weights"], second["weights"])
    for key, start in tiny_net(norm=False).state_dict().items():
        moved, error = alone["weights"][key] - start, first["weights"][key] - alone["weights"][key]
        assert error.norm() < 0.02 * moved.norm(), key


@pytest.mark.parametrize("name", LABEL_FREE)
def test_each_image_is_read_once_and_buffers_and_scores_agree(runs, name):
    alone, first, second = (run[name] for run in runs)
    assert sorted(first["decoded"] + second["decoded"]) == sorted(alone["decoded"])
    assert len(set(alone["decoded"])) == 30 and len(second["decoded"]) == 13
    assert first["ids"].equal(second["ids"]) and first["ids"].equal(alone["ids"])
    assert first["metrics"] == second["metrics"] == pytest.approx(alone["metrics"], abs=0.04)


def test_spawned_workers_read_each_image_once(runs):
    assert runs[1]["images_with_workers"] == 40


def test_sequential_learners_refuse(runs):
    assert "cannot be distributed" in runs[1]["refusal"]


def test_a_run_resumes_on_another_number_of_ranks(folder, tmp_path):
    options = {"data": folder, "out": tmp_path, "checkpoint_every": 4, **QUICK}

    def rewind():
        (tmp_path / "result.json").unlink()
        max(tmp_path.glob("checkpoint*")).unlink()

    ssocl("run", **options)
    rewind()
    assert torchrun("-m", "avalanche_ssocl", *arguments("run", **options)).count("wrote") == 1
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["machine"]["ranks"], result["resumed_from"], result["images"]) == (2, 8, 120)
    assert not pd.read_csv(tmp_path / "metrics.csv").duplicated(["update", "metric"]).any()
    (tmp_path / "result.json").unlink()
    assert ssocl("run", **options)["resumed_from"] == 12
