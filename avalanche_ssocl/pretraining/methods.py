"""Each pre-training method's objective, optimiser and schedule.

Schedules are shares of the run, so they keep their shape when the epochs change.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import (
    BarlowTwins,
    MoCo,
    MultiCrop,
    Objective,
    SimSiam,
    Supervised,
    SwAV,
)
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.views import BatchedViews, Recipe, recipes
from avalanche_ssocl.views.framing import SMALL_IMAGE


class Budget(NamedTuple):
    """The size of a run."""

    images: int
    classes: int
    batch_size: int
    epochs: int
    lr: float

    @property
    def steps_per_epoch(self) -> int:
        """A short last batch is dropped."""
        return self.images // self.batch_size

    @property
    def steps(self) -> int:
        """Updates in the whole run."""
        return self.epochs * self.steps_per_epoch


Parts = tuple[Objective, torch.optim.Optimizer, Callable[[int], float]]
"""The objective, its optimiser, and the factor on the learning rate at each step."""


def _small(encoder: Encoder) -> bool:
    return encoder.size <= SMALL_IMAGE


def _views(encoder: Encoder, preset: Callable[[int], list[Recipe]]) -> BatchedViews:
    chosen = preset(encoder.size)
    return BatchedViews(list(map(recipes.for_small_images, chosen)) if _small(encoder) else chosen)


def _trainable(objective: Objective) -> list[torch.nn.Parameter]:
    return [p for p in objective.parameters() if p.requires_grad]


def _sgd(objective: Objective, lr: float, decay: float = 1e-4) -> torch.optim.Optimizer:
    return torch.optim.SGD(_trainable(objective), lr, 0.9, weight_decay=decay, foreach=True)


def _cosine(progress: float, floor: float = 0.0) -> float:
    return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2


def _supervised(preset: Callable[[int], list[Recipe]], encoder: Encoder, budget: Budget) -> Parts:
    """The rate falls tenfold every 15 of 40 epochs, or 150 of 400."""
    objective = Supervised(encoder, _views(encoder, preset), budget.classes)
    return (
        objective,
        _sgd(objective, budget.lr),
        lambda step: 0.1 ** (40 * step // (15 * budget.steps)),
    )


def _moco(encoder: Encoder, budget: Budget) -> Parts:
    # A queue as long as the dataset would hold an image's own earlier key.
    queue = max(1, min(65536, budget.images // 2))
    momentum = 0.99 if _small(encoder) else 0.999
    objective = MoCo(encoder, _views(encoder, recipes.moco), queue, momentum)

    def by_epoch(step: int) -> float:
        return _cosine(step // budget.steps_per_epoch / budget.epochs)

    return objective, _sgd(objective, budget.lr), by_epoch


def _barlow_twins(encoder: Encoder, budget: Budget) -> Parts:
    views = _views(encoder, recipes.barlow_twins)
    objective = BarlowTwins(encoder, views, 2048 if _small(encoder) else 8192)
    rate, parameters = budget.lr * budget.batch_size / 256, _trainable(objective)
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim <= 1], "lr": rate * 0.0048 / 0.2},
    ]
    warmup = budget.steps * 10 / 300

    def factor(step: int) -> float:
        if step < warmup:
            return step / warmup
        return _cosine((step - warmup) / (budget.steps - warmup), 1e-3)

    return objective, LARS(groups, rate, weight_decay=1e-6, trust=0.001, clip=False), factor


def _swav(encoder: Encoder, budget: Budget) -> Parts:
    objective = SwAV(
        encoder,
        _views(encoder, recipes.swav),
        n_prototypes=10 * budget.classes if budget.classes else 100,
        frozen_steps=min(budget.steps_per_epoch, budget.steps // 10),
        queue_start=budget.steps * 15 // 400,
    )
    optimizer = LARS(
        _trainable(objective),
        budget.lr,
        weight_decay=1e-6,
        trust=0.001,
        clip=False,
        adapt_vectors=True,
    )
    return objective, optimizer, lambda step: _cosine(step / budget.steps, 1e-3)


def _simsiam(encoder: Encoder, budget: Budget) -> Parts:
    """Chen and He's settings. On CIFAR they use a 2,048-wide head, and five times the decay."""
    objective = SimSiam(encoder, _views(encoder, recipes.moco), 2048, 512)
    optimizer = _sgd(objective, budget.lr, 5e-4 if _small(encoder) else 1e-4)
    return objective, optimizer, lambda step: _cosine(step / budget.steps)


def _mcc(encoder: Encoder, budget: Budget) -> Parts:
    objective = MultiCrop(encoder, BatchedViews(recipes.patches(encoder.size)))
    return (
        objective,
        LARS(_trainable(objective), budget.lr),
        lambda step: _cosine(step / budget.steps),
    )


@dataclass(frozen=True)
class Method:
    """A method's parts, and its defaults at 224 px.

    Attributes:
        statistics: Its normalisation. `FastNet` always has ``"half"``.
        zero_init_residual: For a new `ResNet18`.
    """

    build: Callable[[Encoder, Budget], Parts]
    epochs: int
    batch_size: int
    lr: float
    labelled: bool = False
    statistics: str = "imagenet"
    zero_init_residual: bool = False

    def at_size(self, size: int) -> "Method":
        """Small images come in small datasets, where a huge batch leaves too few steps."""
        if size > SMALL_IMAGE:
            return self
        return replace(self, batch_size=min(self.batch_size, 256))


SUPERVISED = Method(partial(_supervised, recipes.supervised), 40, 256, 0.1, labelled=True)
SUPERVISED_LT = Method(partial(_supervised, recipes.supervised), 400, 256, 0.01, labelled=True)
SUPERVISED_SA = Method(partial(_supervised, recipes.swav), 400, 256, 0.01, labelled=True)
MOCO_V2 = Method(_moco, 800, 128, 0.015)
BARLOW_TWINS = Method(_barlow_twins, 300, 1024, 0.2, zero_init_residual=True)
SWAV = Method(_swav, 400, 64, 0.6)
SIMSIAM = Method(_simsiam, 1000, 256, 0.05)
MCC = Method(_mcc, 10, 100, 0.3, statistics="half")
