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
from avalanche_ssocl.objectives import BarlowTwins, MoCo, MultiCrop, Objective, Supervised, SwAV
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.views import BatchedViews, Recipe, recipes


class Job(NamedTuple):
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
    return encoder.size <= recipes.SMALL_IMAGE


def _views(encoder: Encoder, preset: Callable[[int], list[Recipe]]) -> BatchedViews:
    chosen = preset(encoder.size)
    return BatchedViews(list(map(recipes.for_small_images, chosen)) if _small(encoder) else chosen)


def _trainable(objective: Objective) -> list[torch.nn.Parameter]:
    return [p for p in objective.parameters() if p.requires_grad]


def _sgd(objective: Objective, lr: float) -> torch.optim.Optimizer:
    return torch.optim.SGD(_trainable(objective), lr, 0.9, weight_decay=1e-4, foreach=True)


def _cosine(progress: float, floor: float = 0.0) -> float:
    return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2


def _supervised(preset: Callable[[int], list[Recipe]], encoder: Encoder, job: Job) -> Parts:
    """The rate falls tenfold every 15 of 40 epochs, or 150 of 400."""
    objective = Supervised(encoder, _views(encoder, preset), job.classes)
    return objective, _sgd(objective, job.lr), lambda step: 0.1 ** (40 * step // (15 * job.steps))


def _moco(encoder: Encoder, job: Job) -> Parts:
    # A queue as long as the dataset would hold an image's own earlier key.
    queue = max(1, min(65536, job.images // 2))
    objective = MoCo(
        encoder, _views(encoder, recipes.moco), queue, 0.99 if _small(encoder) else 0.999
    )
    by_epoch = lambda step: _cosine(step // job.steps_per_epoch / job.epochs)  # noqa: E731
    return objective, _sgd(objective, job.lr), by_epoch


def _barlow_twins(encoder: Encoder, job: Job) -> Parts:
    views = _views(encoder, recipes.barlow_twins)
    objective = BarlowTwins(encoder, views, 2048 if _small(encoder) else 8192)
    rate, parameters = job.lr * job.batch_size / 256, _trainable(objective)
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim <= 1], "lr": rate * 0.0048 / 0.2},
    ]
    warmup = job.steps * 10 / 300

    def factor(step: int) -> float:
        return (
            step / warmup
            if step < warmup
            else _cosine((step - warmup) / (job.steps - warmup), 1e-3)
        )

    return objective, LARS(groups, rate, weight_decay=1e-6, trust=0.001, clip=False), factor


def _swav(encoder: Encoder, job: Job) -> Parts:
    objective = SwAV(
        encoder,
        _views(encoder, recipes.swav),
        n_prototypes=10 * job.classes if job.classes else 100,
        frozen_steps=min(job.steps_per_epoch, job.steps // 10),
        queue_start=job.steps * 15 // 400,
    )
    optimizer = LARS(
        _trainable(objective),
        job.lr,
        weight_decay=1e-6,
        trust=0.001,
        clip=False,
        adapt_vectors=True,
    )
    return objective, optimizer, lambda step: _cosine(step / job.steps, 1e-3)


def _mcc(encoder: Encoder, job: Job) -> Parts:
    objective = MultiCrop(encoder, BatchedViews(recipes.patches(encoder.size)))
    return objective, LARS(_trainable(objective), job.lr), lambda step: _cosine(step / job.steps)


@dataclass(frozen=True)
class Method:
    """A method's parts, and its defaults at 224 px."""

    build: Callable[[Encoder, Job], Parts]
    epochs: int
    batch_size: int
    lr: float
    labelled: bool = False

    def at_size(self, size: int) -> "Method":
        """Small images come in small datasets, where a huge batch leaves too few steps."""
        return (
            replace(self, batch_size=min(self.batch_size, 256))
            if size <= recipes.SMALL_IMAGE
            else self
        )


METHODS = {
    "supervised": Method(partial(_supervised, recipes.supervised), 40, 256, 0.1, labelled=True),
    "supervised-lt": Method(
        partial(_supervised, recipes.supervised), 400, 256, 0.01, labelled=True
    ),
    "supervised-sa": Method(partial(_supervised, recipes.swav), 400, 256, 0.01, labelled=True),
    "moco-v2": Method(_moco, 800, 128, 0.015),
    "barlow-twins": Method(_barlow_twins, 300, 1024, 0.2),
    "swav": Method(_swav, 400, 64, 0.6),
    "mcc": Method(_mcc, 10, 100, 0.3),
}
