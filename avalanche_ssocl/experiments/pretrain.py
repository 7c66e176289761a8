"""``ssocl pretrain``: from a dataset to a saved encoder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from avalanche_ssocl.data import ImageData
from avalanche_ssocl.data.first_release import began_in_first_release, names_digest
from avalanche_ssocl.data.orders import class_order
from avalanche_ssocl.experiments.evaluate import Probe
from avalanche_ssocl.experiments.inputs import DataChoice
from avalanche_ssocl.experiments.job import Training, complete
from avalanche_ssocl.methods import PRETRAINING_METHODS
from avalanche_ssocl.models import Encoder, FastNet, load_encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.models.preprocessing import HALF, STATISTICS
from avalanche_ssocl.models.wrapping import InputSpec
from avalanche_ssocl.pretraining.methods import Budget, Method
from avalanche_ssocl.pretraining.trainer import Trainer
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.plugging import find
from avalanche_ssocl.runtime.progress import progress_bar
from avalanche_ssocl.views.framing import Framing, as_framing

VALIDATION_SHARE = 10
"""One labelled image in so many chooses the best epoch, if that makes at least two."""


@dataclass(frozen=True)
class Schedule:
    """A method's name, and what to change of its defaults."""

    method: str
    epochs: int | None
    batch_size: int | None
    lr: float | None
    eval_every: int | None

    def find_method(self) -> Method:
        """The method, of ours or anyone's."""
        method = find("method", self.method, PRETRAINING_METHODS)
        if not isinstance(method, Method):
            raise ValueError(f"{self.method} is not a pretraining.methods.Method")
        return method

    def budget(self, images: int, classes: int, size: int) -> Budget:
        """The size of the run on so many images of ``size`` pixels."""
        method = self.find_method().at_size(size)
        return Budget(
            images,
            classes,
            min(self.batch_size or method.batch_size, images),
            method.epochs if self.epochs is None else self.epochs,
            method.lr if self.lr is None else self.lr,
        )


@dataclass(frozen=True)
class BaseClasses:
    """The first ``count`` classes of a seeded order, or all."""

    count: int | None
    order_seed: int | None

    def labels(self, data: ImageData, seed: int) -> list[int]:
        """Their labels in ``data``."""
        if self.count is None:
            return list(range(len(data.classes)))
        data.require_labels("choosing classes")
        if self.count > len(data.classes):
            raise ValueError(
                f"classes is {self.count}, but {data.name} has only {len(data.classes)}"
            )
        order_seed = seed if self.order_seed is None else self.order_seed
        return class_order(len(data.classes), order_seed)[: self.count]


class EpochsJob(Training):
    """A `Trainer` as a job, which may score ``data`` by k-NN every so many epochs."""

    def __init__(self, trainer: Trainer, data: ImageData, eval_every: int | None) -> None:
        self.trainer = trainer
        self.data = data
        self.eval_every = eval_every
        self.device = trainer.learner.device
        self.precision = trainer.learner.precision
        self.length = trainer.budget.steps
        self.curve: list[dict[str, Any]] = []

    @property
    def step(self) -> int:
        return self.trainer.step

    def _evaluate_if_due(self) -> None:
        budget = self.trainer.budget
        epoch, into_epoch = divmod(self.step, budget.steps_per_epoch)
        if not self.eval_every or into_epoch:
            return
        if epoch % self.eval_every == 0 or epoch == budget.epochs:
            scores = Probe().score(self.trainer.embedder(), self.data)
            point = {"batches": self.step, "epoch": epoch, "images": self.step * budget.batch_size}
            self.curve.append(point | scores | {"train_seconds": round(self.trainer.seconds, 2)})

    def start(self) -> None:
        self._evaluate_if_due()

    def steps(self) -> Iterator[dict[str, float]]:
        for _ in self.trainer.steps():
            self._evaluate_if_due()
            yield {"top1": self.curve[-1]["top1"]} if self.curve else {}

    def finished_encoder(self) -> Encoder:
        return self.trainer.finished_encoder()

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        trainer = self.trainer
        result = {
            "classes": trainer.learner.encoder.classes,
            "images": trainer.budget.images,
            "updates": trainer.step,
            "skipped_updates": trainer.learner.guard.skipped,
            "backward_passes": trainer.learner.backward_passes,
            "train_seconds": round(trainer.seconds, 2),
            "losses": trainer.losses,
            "validation_top1": 100 * trainer.best_accuracy if trainer.best_weights else None,
            "skipped_files": distributed.merged(self.data.skipped),
        }
        if self.curve:
            result |= {key: self.curve[-1][key] for key in ("top1", "top5", "bank_size")}
            result |= {"top1_before": self.curve[0]["top1"], "curve": self.curve}
        return result

    def state_dict(self) -> dict[str, Any]:
        return self.trainer.state_dict() | {"curve": self.curve}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state)
        self.curve = state.get("curve", [])


def _new_encoder(
    method: Method, model: nn.Module | str, size: int, framing: Framing, seed: int
) -> Encoder:
    if isinstance(model, str):
        model = named_backbone(model, size, seed, zero_init_residual=method.zero_init_residual)
    statistics = HALF if isinstance(model, FastNet) else STATISTICS[method.statistics]
    return InputSpec.choose(model, statistics, size, framing).wrap(model)


def run_epochs(
    schedule: Schedule,
    images: DataChoice,
    classes: BaseClasses,
    model: nn.Module | str,
    out: str | Path | None,
    *,
    seed: int,
    device: str | torch.device | None,
    precision: str,
    checkpoint_every: int | None,
    progress: bool,
) -> Encoder:
    """Pre-train, or resume or recall the run in ``out``, and return the encoder."""
    method = schedule.find_method()
    first_release = began_in_first_release(out)
    wanted = InputSpec.choose(None if isinstance(model, str) else model, HALF)
    whole = images.open(wanted.size, wanted.framing, first_release)
    if progress:
        tell(whole.summary())
    base = classes.labels(whole, seed)
    data = scored = whole.only(base) if base else whole
    if schedule.eval_every and not scored.test:
        raise ValueError(f"--eval-every needs labelled test images, and {whole.name} has none")
    validation = None
    if classes.count is None and not method.labelled:
        data = replace(data, train=data.with_unlabelled(data.train))
    if method.labelled:
        data.require_labels(f"{schedule.method} pre-training")
        if len(data.train) >= 2 * VALIDATION_SHARE:
            data = data.hold_out(len(data.train) // VALIDATION_SHARE)
            validation = data.test
    size = data.image_size
    budget = schedule.budget(len(data.train), len(base), size)

    framing = as_framing(images.framing) or wanted.framing or data.train.source.frame
    encoder = _new_encoder(method, model, size, framing, seed)
    encoder.classes = [data.classes[label] for label in base]
    if method.labelled:
        encoder.labelled_images = torch.cat([encoder.labelled_images, scored.train.keys()]).unique()
        if isinstance(model, Encoder) and model.backbone is encoder.backbone:
            model.labelled_images = encoder.labelled_images  # They share what was learned.

    with distributed.launched(resolve_device(device)) as place:
        resolved = resolve_precision(precision, place)
        trainer = Trainer(method, budget, encoder, data.train, validation, place, resolved, seed)
        job = EpochsJob(trainer, scored, schedule.eval_every)
        if out is None:
            with progress_bar(schedule.method, budget.steps, show=progress) as bar:
                for _ in job.steps():
                    bar.update()
            return job.finished_encoder()
        config = {"command": "pretrain", "method": schedule.method, "seed": seed}
        config |= images.config(whole, first_release) | budget._asdict()
        config |= {
            "backbone": model if isinstance(model, str) else type(model).__name__,
            "image_size": size,
            "class_order_seed": classes.order_seed,
            "eval_every": schedule.eval_every,
            "precision": precision,
        }
        if first_release:  # Its hash covered only the images that it trained and validated on.
            config["data_digest"] = names_digest(data)
        complete(job, out, config, checkpoint_every, progress)
        # A finished run was only recalled, so its weights come from the folder.
        return load_encoder(out, encoder.backbone).to(place)
