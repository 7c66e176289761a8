"""The fast recipe on the same images, delivered in smaller batches or amid a static scene.

python benchmarks/delivery.py --root CIFAR10_FOLDER > benchmarks/results/delivery.csv

The images are a fifth of Seq-CIFAR-10. The static scene is one image with varying noise.
"""

import argparse
import time
from itertools import cycle, islice

import torch
from timing import describe_machine

from avalanche_ssocl import FastSSOCLStrategy, live_stream, online_benchmark
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator

PER_CLASS = 1000
NOISE = 3
"""Its standard deviation, in grey levels."""
DELIVERIES = {"100": (100, 0), "10": (10, 0), "1": (1, 0), "static": (100, 9)}
"""Each one's batch size, and its static frames for every real one."""


def frames(images, scene, repeats):
    """``images``, in runs of ten, with the static frames after each run."""
    noisy = cycle((scene + NOISE * torch.randn(499, *scene.shape)).round().clamp(0, 255).byte())
    for run in images.split(10):
        yield from run
        yield from islice(noisy, repeats * len(run))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="where CIFAR-10 lies")
    parser.add_argument("--only", action="append", choices=DELIVERIES)
    args = parser.parse_args()
    describe_machine()
    torch.manual_seed(0)
    benchmark = online_benchmark("cifar10", root=args.root, per_class=PER_CLASS)
    ordered = benchmark.data.train.read()
    images = ordered.x[ordered.y.argsort(stable=True)]
    scene = online_benchmark("cifar10", root=args.root).data.train[-1:].read().x[0]
    print("delivery,frames,updates,cpu_seconds,top1")
    for name in args.only or DELIVERIES:
        batch, repeats = DELIVERIES[name]
        evaluator = make_evaluator(OnlineAccuracy())
        strategy = FastSSOCLStrategy(knn_bank=benchmark.data.train, evaluator=evaluator, seed=0)
        started = time.process_time()
        strategy.train(live_stream(frames(images, scene, repeats), batch_size=batch))
        seconds = time.process_time() - started
        top1 = 100 * strategy.eval(benchmark.test_stream)["Top1/eval_phase/test_stream"]
        updates = strategy.clock.train_iterations
        print(f"{name},{strategy.images},{updates},{seconds:.1f},{top1:.2f}", flush=True)
