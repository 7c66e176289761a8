"""The CUDA tests, and counts of kernels and host waits, on a simulated device."""

import json
import os
from pathlib import Path

import pytest
from helpers import LABEL_FREE
from processes import run_script

pytestmark = pytest.mark.skipif(
    not os.environ.get("SSOCL_SIMULATED_CUDA"), reason="set SSOCL_SIMULATED_CUDA to the simulator"
)
WORKER = Path(__file__).with_name("simulated_worker.py")


@pytest.fixture(scope="module")
def counts():
    printed = run_script(WORKER, WORKER.with_name("test_cuda.py"))
    return json.loads(printed.splitlines()[-1]) | {"printed": printed}


def test_the_cuda_tests_pass(counts):
    assert counts["status"] == 0 and "skipped" not in counts["printed"], counts["printed"]
    assert counts["seeded"] and "KNN_Top1/eval_phase/test_stream" in counts["knn_before_training"]


def test_the_host_seldom_waits(counts):
    for name in LABEL_FREE:
        assert counts[name] == 1, name
    assert counts["SLDAStrategy"] <= 2 and counts["OnlineSoftmaxStrategy"] <= 2
    assert counts["REMINDStrategy"] <= 10 + 2  # One for each sample, and two for the batch.


def test_views_take_few_kernels_and_no_wait(counts):
    assert counts["patches"]["waits"] == counts["plain"]["waits"] == 0
    assert counts["patches"]["kernels"] < 200 and counts["plain"]["kernels"] <= 153


def test_ranks_take_their_own_gpu_and_agree_on_checkpointing():
    first, second = json.loads(run_script(WORKER, "ranks", 3e6, ranks=2).splitlines()[-1])
    assert (first[0], second[0]) == ("cuda:0", "cuda:1")
    assert first[1:] == second[1:] and first[1] is True
