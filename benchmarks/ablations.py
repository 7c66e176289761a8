"""The fast recipe with one part taken away at a time, and an offline run for comparison.

Each variant prints a CSV row. All have about the same arithmetic as the recipe itself.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

from torch import nn

from avalanche_ssocl import FastSSOCLStrategy, online_benchmark
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.models.fastnet import Block, WhiteningStem
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.runtime.choices import BACKBONES
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import load_data


class RandomStem(FastSSOCLStrategy):
    def make_model(self, size):
        model = super().make_model(size)
        for stem in model.modules():
            if isinstance(stem, WhiteningStem):
                filters = nn.init.orthogonal_(stem.filters[:12].flatten(1)).view(12, 3, 2, 2)
                stem.filters[12:] = -filters
        return model


class PlainBlocks(FastSSOCLStrategy):
    def make_model(self, size):
        model = super().make_model(size)
        for block in model.modules():
            if isinstance(block, Block):
                block.conv.reset_parameters()
                block.residual = False
        return model


class PapersOptimiser(FastSSOCLStrategy):
    """With the paper's loss weight too, since clipped LARS depends on the gradient's scale."""

    def make_objective(self, encoder, views):
        objective = super().make_objective(encoder, views)
        objective.weights["mcc"] *= 200
        objective.neighbour_weight *= 200
        return objective

    def default_optimizer(self, parameters, lr):
        return LARS(parameters, 0.01)


class QuarterCrops(FastSSOCLStrategy):
    def make_recipes(self, encoder):
        return [replace(recipe, area=(0.25, 0.25)) for recipe in super().make_recipes(encoder)]


class FullSizeViews(FastSSOCLStrategy):
    def make_recipes(self, encoder):
        return [replace(recipe, size=encoder.size) for recipe in super().make_recipes(encoder)]


def offline(train_mb_size, **options):
    """The whole dataset is one shuffled batch, whose images take turns in as many updates."""
    updates = 3 * train_mb_size / 100
    return FastSSOCLStrategy(train_mb_size=train_mb_size, rehearsals=updates, fresh=74, **options)


VARIANTS = {
    "Whole": FastSSOCLStrategy,
    "NoNeighbours": partial(FastSSOCLStrategy, neighbour_weight=0),
    "HalvesReadout": partial(FastSSOCLStrategy, readout="halves"),
    "NoAverage": partial(FastSSOCLStrategy, average_decay=0),
    "RandomStem": RandomStem,
    "PlainBlocks": PlainBlocks,
    "PapersOptimiser": PapersOptimiser,
    "QuarterCrops": QuarterCrops,
    "FullSizeViews": partial(FullSizeViews, rehearsals=0.75),
    "CosineBuffer": partial(FastSSOCLStrategy, buffer="cosine"),
    "NoFreshImages": partial(FastSSOCLStrategy, mode="buffer-only", replay_size=74),
    "Offline": offline,
}


def measure(name, data, backbone, seed):
    is_offline = name == "Offline"
    batch = len(data.train) if is_offline else 100
    benchmark = online_benchmark(data, "iid" if is_offline else "seq", batch, seed)
    strategy = VARIANTS[name](
        backbone=backbone,
        train_mb_size=batch,
        knn_bank=data.train,
        evaluator=make_evaluator(OnlineAccuracy()),
        seed=seed,
    )
    started = time.perf_counter()
    strategy.train(benchmark.train_stream)
    seconds = time.perf_counter() - started
    top1 = 100 * strategy.eval(benchmark.test_stream)["Top1/eval_phase/test_stream"]
    print(f"{name},{backbone},{seed},{strategy.clock.train_iterations},{seconds:.1f},{top1:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="where CIFAR-10 lies")
    parser.add_argument("--backbone", choices=BACKBONES, default="fastnet-small")
    parser.add_argument("--only", choices=VARIANTS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cifar10 = load_data("cifar10", args.root)
    print("variant,backbone,seed,updates,train_seconds,top1")
    for variant in [args.only] if args.only else VARIANTS:
        with seeded(args.seed, "ablation"):
            measure(variant, cifar10, args.backbone, args.seed)
