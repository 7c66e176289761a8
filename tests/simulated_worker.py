"""Runs on a simulated CUDA device, which needs a process of its own, and prints what it counted."""

import json
import os
import runpy
import sys
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
import torch
from avalanche.training import Naive
from helpers import LABEL_FREE, LABELLED, tiny, tiny_net

from avalanche_ssocl import online_benchmark
from avalanche_ssocl.evaluation import KNNAccuracy, diagnostic_metrics, make_evaluator
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import synthetic_data
from avalanche_ssocl.views import BatchedViews, Recipe, recipes

cuda = SimpleNamespace(**runpy.run_path(os.environ["SSOCL_SIMULATED_CUDA"]))


def in_float32(operator):
    """A GPU sums bfloat16 products in float32. A CPU without bfloat16 takes minutes to mimic it."""

    def kernel(*matrices, **options):
        if matrices[0].dtype != torch.bfloat16 or len({m.dtype for m in matrices}) > 1:
            return operator(*matrices, **options)
        return operator(*(matrix.float() for matrix in matrices), **options).bfloat16()

    return kernel


cuda._KERNELS.update(mm=in_float32(torch.mm), addmm=in_float32(torch.addmm))


def counted(work):
    cuda.reset_stats()
    work()
    return {name: sum(getattr(cuda.STATS, name).values()) for name in ("waits", "kernels")}


def settled(name, **options):
    """A strategy with a full buffer, and two more batches for it."""
    stream = online_benchmark(synthetic_data(5, 1, 16), batch_size=10).train_stream
    evaluator = make_evaluator(diagnostic_metrics(gradients=False))
    model = Encoder(tiny_net(), 16)
    strategy = tiny(name, model=model, device="cuda", evaluator=evaluator, **options)
    strategy.train(stream[:3])
    return strategy, stream[3:]


def waits_in(strategy, batch):
    waits = counted(lambda: strategy.train(batch))["waits"]
    assert all(field.is_cuda for field in strategy.mbatch or ())
    return waits


def measure():
    found = {}
    for name in LABEL_FREE:
        strategy, batches = settled(name, rehearsals=2)
        fewer = waits_in(strategy, batches[0])
        strategy.rehearsal.rehearsals = 3
        found[name] = waits_in(strategy, batches[1]) - fewer
    for name in LABELLED:
        strategy, batches = settled(name)
        strategy.train(batches[0])
        found[name] = waits_in(strategy, batches[1])
    images = torch.randint(256, (100, 3, 32, 32), dtype=torch.uint8).cuda()
    for name, chosen in (("patches", recipes.patches(32)), ("plain", [Recipe(3, 16)])):
        found[name] = counted(lambda chosen=chosen: BatchedViews(chosen)(images))

    def second_gpu():
        with seeded(0):
            return torch.rand(3, device="cuda:1").tolist()

    found["seeded"] = second_gpu() == second_gpu()
    benchmark = online_benchmark(synthetic_data(2, 1, 16))
    model = torch.nn.Sequential(tiny_net(), torch.nn.Linear(16, 10))
    stock = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1),
        device="cuda",
        evaluator=make_evaluator(KNNAccuracy(benchmark.data.train)),
    )
    found["knn_before_training"] = list(stock.eval(benchmark.test_stream, pin_memory=False))
    return found


def on_two_ranks():
    """A user's own script, with less memory on the second GPU."""
    cuda.install_distributed()
    from avalanche_ssocl.learning import learner
    from avalanche_ssocl.objectives import base

    learner.DistributedDataParallel = base.DistributedDataParallel  # The simulator's stand-in.
    torch.distributed.init_process_group()
    rank = torch.distributed.get_rank()
    cuda.STATE.free = 40e9 if rank == 0 else float(sys.argv[2])
    model = torch.nn.Sequential(*[torch.nn.Sequential(*deep_stage(i)) for i in range(6)])
    strategy = tiny(model=model, device="cuda")
    strategy.train(online_benchmark(synthetic_data(2, 1, 16), batch_size=10).train_stream)
    weights = float(sum(p.sum() for p in strategy.model.parameters()))
    found = [str(strategy.device), strategy.objective.encoder.checkpointing, weights]
    everyone = [None, None]
    torch.distributed.all_gather_object(everyone, found)
    return everyone if rank == 0 else None


def deep_stage(index):
    torch.manual_seed(index)
    yield torch.nn.Conv2d(8 if index else 3, 8, 3, padding=1)
    for _ in range(4):
        yield from (torch.nn.BatchNorm2d(8), torch.nn.Tanh())


if __name__ == "__main__":
    cuda.install()
    if sys.argv[1] == "ranks":
        outcome = on_two_ranks()
    else:
        outcome = measure()
        with TemporaryDirectory() as scratch:  # pytest empties any folder that it inherits.
            options = ["-q", "-p", "no:cacheprovider", f"--basetemp={scratch}/tests"]
            outcome["status"] = pytest.main([*options, sys.argv[1]])
    if outcome:
        print(f"\n{json.dumps(outcome)}")
