"""The offline training loop."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.data import ImageSet
from avalanche_ssocl.data.embedding import embed_all
from avalanche_ssocl.learning.learner import Learner
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.objectives import MoCo
from avalanche_ssocl.optim.guard import require_finite
from avalanche_ssocl.pretraining.methods import Budget, Method
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import send
from avalanche_ssocl.runtime.seeding import seeded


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
        budget: Budget,
        encoder: Encoder,
        images: ImageSet,
        validation: ImageSet | None,
        device: torch.device,
        precision: str,
        seed: int,
    ) -> None:
        self.method = method
        self.budget = budget
        self.images = images
        self.validation = validation
        self.seed = seed
        self.classes = images.labels.unique()
        if validation is not None:
            self.classes = torch.cat([self.classes, validation.labels]).unique()
        with seeded(seed, "objective"):
            objective, optimizer, self.factor = method.build(encoder.train(), budget)
            self.learner = Learner(objective.to(device), optimizer, precision)
            self.learner.prepare(budget.batch_size)
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.step = 0
        self.seconds = 0.0
        self.loss_sum = 0.0
        self.losses: list[float] = []
        self.best_accuracy = -1.0
        self.best_weights: dict[str, Tensor] = {}

    def steps(self) -> Iterator[int]:
        """Train, and yield the number of steps taken after each."""
        size, per_epoch = self.budget.batch_size, self.budget.steps_per_epoch
        started = time.perf_counter()
        while self.step < self.budget.steps:
            epoch, done = divmod(self.step, per_epoch)
            with seeded(self.seed, "epoch", epoch):
                order = torch.randperm(len(self.images))[done * size : per_epoch * size]
            for batch in self.images[order].batches(size):
                if len(batch.y):
                    with seeded(self.seed, "step", self.step):
                        self._update(batch.x, batch.y)
                self.step += 1
                if self.step % per_epoch == 0:
                    self._finish_epoch()
                self.seconds += time.perf_counter() - started
                yield self.step
                started = time.perf_counter()

    def _update(self, images: Tensor, labels: Tensor) -> None:
        learner = self.learner
        for group, rate in zip(learner.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.factor(self.step)
        inputs = [images]
        if self.method.labelled:
            inputs.append(torch.searchsorted(self.classes, labels))
        step = learner.step(*(send(part, learner.device) for part in inputs))
        if step.applied:
            self.loss_sum += step.loss

    def embedder(self) -> Embedder:
        """The features of the network as it stands."""
        distributed.agree_on_statistics(self.learner.encoder)
        return Embedder(self.learner.encoder, self.learner.device, self.learner.precision)

    @torch.no_grad()
    def _finish_epoch(self) -> None:
        self.losses.append(self.loss_sum / self.budget.steps_per_epoch)
        self.loss_sum = 0.0
        if self.validation is None:
            return
        held = embed_all(self.embedder(), self.validation)
        predicted = self.classes[self.learner.objective.head(held.x).argmax(dim=1).cpu()]
        accuracy = float((predicted == held.y).double().mean())
        if accuracy >= self.best_accuracy:
            self.best_accuracy = accuracy
            self.best_weights = copy.deepcopy(self.learner.encoder.state_dict())

    def finished_encoder(self) -> Encoder:
        """The encoder to keep, in eval mode."""
        encoder = self.learner.encoder
        distributed.agree_on_statistics(encoder)
        if self.best_weights:
            encoder.load_state_dict(self.best_weights)
        require_finite(encoder)
        encoder.pretrained = True
        return encoder.eval()

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to carry on."""
        return self.learner.state_dict() | {name: getattr(self, name) for name in self._PROGRESS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        self.learner.load_state_dict({"updates": state["step"], "backward_passes": None} | state)
        vars(self).update({name: state[name] for name in self._PROGRESS})
        is_format_1 = "updates" not in state
        if is_format_1 and isinstance(self.learner.objective, MoCo):
            self.learner.objective.after_step()  # 0.1.0 left this to the next forward pass.
