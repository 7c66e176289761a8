"""The offline training loop."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.evaluation.probe import embed_all
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.frozen import FrozenFeatures
from avalanche_ssocl.optim import UpdateGuard
from avalanche_ssocl.optim.guard import require_finite
from avalanche_ssocl.optim.state import restore_optimizer
from avalanche_ssocl.pretraining.methods import Job, Method
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import ImageSet


class Trainer:
    """Trains an objective for some epochs, and can stop and carry on at any step.

    With a ``validation`` set, the weights of the most accurate epoch are the ones kept.

    Attributes:
        losses: The mean loss of each finished epoch.
    """

    _PROGRESS = ("step", "seconds", "losses", "loss_sum", "best_accuracy", "best_weights")

    def __init__(
        self,
        method: Method,
        job: Job,
        encoder: Encoder,
        images: ImageSet,
        validation: ImageSet | None,
        device: torch.device,
        precision: str,
        seed: int,
    ) -> None:
        self.method, self.job, self.images, self.validation = method, job, images, validation
        self.device, self.precision, self.seed = device, precision, seed
        self.classes = images.labels.unique()
        if validation is not None:
            self.classes = torch.cat([self.classes, validation.labels]).unique()
        with seeded(seed, "objective"):
            self.objective, self.optimizer, self.factor = method.build(encoder.train(), job)
            self.runner = self.objective.prepare(job.batch_size, device, precision)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.guard = UpdateGuard()
        self.step, self.seconds, self.loss_sum, self.best_accuracy = 0, 0.0, 0.0, -1.0
        self.losses: list[float] = []
        self.best_weights: dict[str, Tensor] = {}

    def steps(self) -> Iterator[int]:
        """Train, and yield the number of steps taken after each."""
        size, per_epoch = self.job.batch_size, self.job.steps_per_epoch
        started = time.perf_counter() - self.seconds
        while self.step < self.job.steps:
            epoch, done = divmod(self.step, per_epoch)
            with seeded(self.seed, "epoch", epoch):
                order = torch.randperm(len(self.images))[done * size : per_epoch * size]
            for batch in self.images[order].batches(size):
                if len(batch.y):
                    with seeded(self.seed, "step", self.step), self.objective.updating():
                        self._update(batch.x, batch.y)
                self.step += 1
                if self.step % per_epoch == 0:
                    self._finish_epoch()
                self.seconds = time.perf_counter() - started
                yield self.step

    def _update(self, images: Tensor, labels: Tensor) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.factor(self.step)
        inputs = [images, torch.searchsorted(self.classes, labels)][: 1 + self.method.labelled]
        self.objective.zero_grad()
        self.guard.begin(self.objective)
        with autocast(self.device, self.precision):
            loss = self.runner(*(part.to(self.device, non_blocking=True) for part in inputs)).loss
        loss.backward()
        if self.guard.approve(self.objective, loss):
            self.optimizer.step()
            self.loss_sum += loss.item()

    @torch.no_grad()
    def _finish_epoch(self) -> None:
        self.losses.append(self.loss_sum / self.job.steps_per_epoch)
        self.loss_sum = 0.0
        if self.validation is not None:
            encoder = self.objective.encoder
            distributed.agree_on_statistics(encoder)
            held = embed_all(FrozenFeatures(encoder, self.device, self.precision), self.validation)
            predicted = self.classes[self.objective.head(held.x).argmax(dim=1).cpu()]
            if (accuracy := float((predicted == held.y).double().mean())) >= self.best_accuracy:
                self.best_accuracy, self.best_weights = (
                    accuracy,
                    copy.deepcopy(encoder.state_dict()),
                )

    def finished_encoder(self) -> Encoder:
        """The encoder to keep, in eval mode."""
        encoder = self.objective.encoder
        distributed.agree_on_statistics(encoder)
        if self.best_weights:
            encoder.load_state_dict(self.best_weights)
        require_finite(encoder)
        encoder.pretrained = True
        return encoder.eval()

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to carry on."""
        require_finite(self.objective)
        parts: dict[str, Any] = {
            "objective": self.objective,
            "optimizer": self.optimizer,
            "guard": self.guard,
        }
        state = {name: part.state_dict() for name, part in parts.items()}
        return state | {name: getattr(self, name) for name in self._PROGRESS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        self.objective.load_state_dict(state["objective"])
        restore_optimizer(self.optimizer, state["optimizer"])
        self.guard.load_state_dict(state["guard"])
        vars(self).update({name: state[name] for name in self._PROGRESS})
