"""The fast recipe with one part taken away at a time, and an offline run as its upper bound.

Each variant prints a CSV row. All have about the same arithmetic as the recipe itself.
"""

import argparse
import time
from dataclasses import replace

from torch import nn

from avalanche_ssocl import FastSSOCLStrategy, online_benchmark
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.losses import MCCLoss, TCRLoss
from avalanche_ssocl.models.backbones import NAMED, named_backbone
from avalanche_ssocl.models.fastnet import Block, WhiteningStem
from avalanche_ssocl.objectives import MultiCrop
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.plugins import RehearsalPlugin
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import load_data


class NoAverage(FastSSOCLStrategy):
    average_decay = 0.0


class RandomStem(FastSSOCLStrategy):
    def build(self, size):
        for stem in () if self.objective else self.model.modules():
            if isinstance(stem, WhiteningStem):
                filters = nn.init.orthogonal_(stem.filters[:12].flatten(1)).view(12, 3, 2, 2)
                stem.filters[12:] = -filters
        return super().build(size)


class PlainBlocks(FastSSOCLStrategy):
    def build(self, size):
        for block in () if self.objective else self.model.modules():
            if isinstance(block, Block):
                block.conv.reset_parameters()
                block.residual = False
        return super().build(size)


class PapersOptimiser(FastSSOCLStrategy):
    """With the paper's loss weight too, since clipped LARS depends on the gradient's scale."""

    def make_objective(self, encoder, views):
        return MultiCrop(encoder, views, {"mcc": (200.0, MCCLoss(0.18))}, widths=(512, 128))

    def default_optimizer(self, parameters, lr):
        return LARS(parameters, 0.01)


class PapersLoss(FastSSOCLStrategy):
    def make_objective(self, encoder, views):
        terms = {"mcc": (200.0, MCCLoss()), "tcr": (1.0, TCRLoss())}
        return MultiCrop(encoder, views, terms, widths=(512, 128))


class QuarterCrops(FastSSOCLStrategy):
    def make_recipes(self, encoder):
        return [replace(recipe, area=(0.25, 0.25)) for recipe in super().make_recipes(encoder)]


class FullSizeViews(FastSSOCLStrategy):
    default_rehearsals = 1

    def make_recipes(self, encoder):
        return [replace(recipe, size=encoder.size) for recipe in super().make_recipes(encoder)]


class CosineBuffer(FastSSOCLStrategy):
    default_buffer = "cosine"


class NoFreshImages(FastSSOCLStrategy):
    def make_rehearsal(self, buffer, rehearsals, mem_size, mode, batch_size):
        return RehearsalPlugin(buffer, rehearsals, mem_size, 56, "buffer-only")


class Offline(FastSSOCLStrategy):
    """The whole dataset is one shuffled batch, whose images take turns in as many updates."""

    def make_rehearsal(self, buffer, rehearsals, mem_size, mode, batch_size):
        return RehearsalPlugin(buffer, rehearsals * batch_size / 100, mem_size, fresh=56, mode=mode)


VARIANTS = {"Whole": FastSSOCLStrategy}
VARIANTS |= {kind.__name__: kind for kind in FastSSOCLStrategy.__subclasses__()}


def measure(name, data, backbone, seed):
    offline = name == "Offline"
    batch = len(data.train) if offline else 100
    benchmark = online_benchmark(data, "iid" if offline else "seq", batch, seed)
    strategy = VARIANTS[name](
        model=named_backbone(backbone, data.image_size, seed),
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
    parser.add_argument("--backbone", choices=NAMED, default="fastnet-small")
    parser.add_argument("--only", choices=VARIANTS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cifar10 = load_data("cifar10", args.root)
    print("variant,backbone,seed,updates,train_seconds,top1")
    for variant in [args.only] if args.only else VARIANTS:
        with seeded(args.seed, "ablation"):
            measure(variant, cifar10, args.backbone, args.seed)
