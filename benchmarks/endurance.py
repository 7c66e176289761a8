"""Memory and time per batch over a live stream of 500,000 images, with a tiny network."""

import time
from functools import partial

import numpy as np
import psutil
from timing import describe_machine
from torch import nn

from avalanche_ssocl import SSOCLStrategy, live_stream
from avalanche_ssocl.evaluation import diagnostic_metrics, make_evaluator
from avalanche_ssocl.objectives import MultiCrop

if __name__ == "__main__":
    describe_machine()
    rng = np.random.default_rng(0)
    camera = (rng.integers(256, size=(16, 16, 3), dtype=np.uint8) for _ in range(500_000))
    layers = nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    strategy = SSOCLStrategy(
        model=nn.Sequential(*layers, nn.Flatten()),
        objective=partial(MultiCrop, widths=(32, 16)),
        n_views=2,
        rehearsals=1,
        evaluator=make_evaluator(diagnostic_metrics()),
    )
    started = time.perf_counter()
    for experience in live_stream(camera):
        strategy.train(experience)
        if strategy.batches % 500 == 0:
            each, started = (time.perf_counter() - started) / 500, time.perf_counter()
            memory = psutil.Process().memory_info().rss / 1e6
            print(f"{strategy.images:7,} images: {1000 * each:.1f} ms a batch, {memory:.0f} MB")
