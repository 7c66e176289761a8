"""Every label-free method, with its own optimiser, for 100,000 updates of a tiny network.

python benchmarks/endurance.py [--updates N] [--method NAME]... > benchmarks/results/endurance.csv

The stream is synthetic shapes at 16 px, class after class, over and over. A method fails if an
update is skipped, if a weight's norm passes `LIMIT` or a batch-norm variance its square, or if k-NN
ends no better than it began.
"""

import argparse
import csv
import sys
import time
from functools import partial
from itertools import cycle

import psutil
import torch
from timing import describe_machine
from torch import nn

import avalanche_ssocl as ssocl
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.streams import synthetic_data

LIMIT = 1e4
REPORTS = 10
BATCH = 16
MEMORY = 256


NARROW = (64, 32)
"""Heads as small as the network."""
METHODS = {
    "ssocl-fast": partial(ssocl.FastSSOCLStrategy, head_widths=NARROW),
    "ssocl": partial(ssocl.SSOCLStrategy, head_widths=NARROW),
    "emp-ssl": partial(ssocl.EMPSSLStrategy, head_widths=NARROW),
    "minred": partial(ssocl.MinRedStrategy, head_width=128, predictor_width=32),
    "scale": partial(ssocl.SCALEStrategy, head_widths=NARROW),
    "simsiam": partial(ssocl.SimSiamStrategy, head_width=128, predictor_width=32),
    "replay": partial(ssocl.ReplayStrategy, head_widths=NARROW),
    "lump": partial(ssocl.LUMPStrategy, head_widths=NARROW),
    "cla-e": partial(ssocl.CLAEStrategy, head_widths=NARROW),
    "cla-r": partial(ssocl.CLARStrategy, head_widths=NARROW),
}


def tiny_network():
    torch.manual_seed(0)
    layers = []
    for before, after, side in ((3, 16, 4), (16, 32, 2)):
        layers += [nn.Conv2d(before, after, side, side), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def health(strategy, benchmark):
    """k-NN accuracy, the largest weight norm and the largest batch-norm statistic."""
    top1 = strategy.eval(benchmark.test_stream)["Top1/eval_phase/test_stream"]
    state = strategy.objective.state_dict()
    statistics = [value.abs().max() for name, value in state.items() if ".running_" in name]
    return {
        "updates": strategy.clock.train_iterations,
        "top1": round(100 * top1, 1),
        "weight_norm": round(max(p.norm().item() for p in strategy.objective.parameters()), 1),
        "statistic": round(max(statistics).item(), 1),
        "skipped": strategy.guard.skipped,
        "memory_mb": round(psutil.Process().memory_info().rss / 1e6),
    }


def endure(method, updates, order):
    """Yield the `health` of ``method`` at the start, and after each tenth of the updates."""
    benchmark = ssocl.online_benchmark(synthetic_data(200, 100, 16), order, batch_size=BATCH)
    strategy = METHODS[method](
        model=tiny_network(),
        train_mb_size=BATCH,
        mem_size=BATCH if method == "simsiam" else MEMORY,  # SimSiam keeps only its batch.
        knn_bank=benchmark.data.train,
        evaluator=make_evaluator(OnlineAccuracy()),
        seed=0,
    )
    stream = cycle(benchmark.train_stream)
    for report in range(REPORTS + 1):
        started, before = time.process_time(), strategy.clock.train_iterations
        while strategy.clock.train_iterations < updates * report / REPORTS:
            strategy.train(next(stream))
        each = (time.process_time() - started) / max(1, strategy.clock.train_iterations - before)
        yield {"method": method, **health(strategy, benchmark), "ms": round(1000 * each, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100_000)
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--order", choices=["seq", "iid"], default="seq")
    args = parser.parse_args()
    describe_machine()
    writer, failed = None, []
    for method in args.method or METHODS:
        rows = []
        for row in endure(method, args.updates, args.order):
            if writer is None:
                writer = csv.DictWriter(sys.stdout, row, lineterminator="\n")
                writer.writeheader()
            writer.writerow(row)
            sys.stdout.flush()
            rows.append(row)
        bounded = all(max(row["weight_norm"], row["statistic"] ** 0.5) < LIMIT for row in rows)
        if not bounded or rows[-1]["skipped"] or rows[-1]["top1"] <= rows[0]["top1"]:
            failed.append(method)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
