"""`pretrain`: from a dataset to a saved encoder."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from avalanche_ssocl.models import Encoder, FastNet, ResNet18, save_encoder
from avalanche_ssocl.models.backbones import channels_last, named_backbone
from avalanche_ssocl.models.preprocessing import (
    HALF,
    IMAGENET,
    Preprocessing,
    pretrained_preprocessing,
)
from avalanche_ssocl.models.storage import encoder_is_intact
from avalanche_ssocl.pretraining.methods import METHODS, Job
from avalanche_ssocl.pretraining.trainer import Trainer
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.checks import at_least, one_of
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.files import write_json
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.progress import progress_bar
from avalanche_ssocl.runtime.record import result_header
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import ImageData, load_data
from avalanche_ssocl.streams.catalogue import describe
from avalanche_ssocl.streams.first_release import began_in_first_release, names_digest
from avalanche_ssocl.streams.orders import class_order
from avalanche_ssocl.views.framing import Framing, as_framing


def _base_classes(data: ImageData, count: int | None, seed: int) -> list[int]:
    if count is None:
        return list(range(len(data.classes)))
    data.require_labels("choosing classes")
    if count > len(data.classes):
        raise ValueError(f"classes is {count}, but {data.name} has only {len(data.classes)}")
    return class_order(len(data.classes), seed)[:count]


def _own_preprocessing(model: nn.Module) -> Encoder | Preprocessing | None:
    return model if isinstance(model, Encoder) else pretrained_preprocessing(model)


def _new_encoder(
    method: str, model: nn.Module | str, size: int, seed: int, framing: Framing
) -> Encoder:
    if isinstance(model, Encoder):
        return model.for_training(size, framing)
    if model == "resnet18" and method == "barlow-twins":
        with seeded(seed, "model"):
            model = channels_last(ResNet18.for_size(size, zero_init_residual=True))
    backbone = named_backbone(model, size, seed) if isinstance(model, str) else model
    statistics = HALF if method == "mcc" or isinstance(backbone, FastNet) else IMAGENET
    own = _own_preprocessing(backbone)
    return Encoder(backbone, size, own.statistics if own else statistics, framing=framing)


def pretrain(
    method: str,
    data: Any,
    out: str | Path | None = None,
    *,
    classes: int | None = None,
    per_class: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    model: nn.Module | str = "resnet18",
    root: str | Path | None = None,
    image_size: int | None = None,
    holdout: int | None = None,
    unlabelled: bool = False,
    framing: Framing | str | None = None,
    seed: int = 0,
    class_order_seed: int | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
    checkpoint_every: int | None = None,
    progress: bool = True,
) -> Encoder:
    """Pre-train an encoder offline, and return it in eval mode.

    Args:
        method: ``supervised``, ``supervised-lt``, ``supervised-sa``, ``moco-v2``,
            ``barlow-twins``, ``swav`` or ``mcc``.
        data: As for `online_benchmark`, with ``root``, ``image_size``, ``per_class``,
            ``holdout``, ``unlabelled`` and ``framing``.
        out: A folder for the encoder, the result and checkpoints. The same call resumes it.
        classes: Use only the first this many classes of a seeded order.
        epochs: With ``batch_size`` and ``lr``, by default the method's. Zero saves the untrained
            network.
        model: ``resnet18``, ``fastnet``, ``fastnet-small``, or any module.
        class_order_seed: Seeds that order. By default ``seed``.
        checkpoint_every: Steps between checkpoints. By default, one a minute.
    """
    settings = METHODS[one_of("method", method, METHODS)]
    at_least(1, classes=classes, batch_size=batch_size, checkpoint_every=checkpoint_every)
    at_least(0, epochs=epochs, lr=lr, seed=seed, class_order_seed=class_order_seed)
    first_release = began_in_first_release(out)
    own = None if isinstance(model, str) else _own_preprocessing(model)
    size = image_size or (model.size if isinstance(model, Encoder) else None)
    frame = as_framing(framing) or (own.framing if own else None)
    images = load_data(data, root, size, frame, unlabelled, first_release)
    images = images.select(holdout, per_class)
    if progress:
        tell(images.summary())
    digest = None if out is None else images.digest()  # Before the seed picks any classes.
    base = _base_classes(images, classes, seed if class_order_seed is None else class_order_seed)
    images, validation = images.only(base) if base else images, None
    labelled_images = torch.empty(0, dtype=torch.long)
    if settings.labelled:
        images.require_labels(f"{method} pre-training")
        labelled_images = images.train.keys()
        if len(images.train) >= 20:
            images = images.hold_out(len(images.train) // 10)
            validation = images.test
    size = images.image_size
    settings = settings.at_size(size)
    job = Job(
        len(images.train),
        len(base),
        min(batch_size or settings.batch_size, len(images.train)),
        settings.epochs if epochs is None else epochs,
        settings.lr if lr is None else lr,
    )
    config = {
        "command": "pretrain",
        "method": method,
        **describe(data, root, names_digest(images) if first_release else digest, first_release),
        "backbone": model if isinstance(model, str) else type(model).__name__,
        "image_size": size,
        "seed": seed,
        "class_order_seed": class_order_seed,
        "per_class": per_class,
        "holdout": holdout,
        "unlabelled": unlabelled or None,
        "framing": framing and str(framing),
        "precision": precision,
        **job._asdict(),
    }
    encoder = _new_encoder(method, model, size, seed, frame or images.train.source.frame)
    encoder.classes = [images.classes[label] for label in base]
    encoder.labelled_images = torch.cat([encoder.labelled_images, labelled_images]).unique()

    with (
        distributed.launched(resolve_device(device)) as place,
        nullcontext() if out is None else RunFolder(out, config, checkpoint_every) as folder,
    ):
        precision = resolve_precision(precision, place)
        trainer = Trainer(settings, job, encoder, images.train, validation, place, precision, seed)
        if folder and (state := folder.resume()):
            trainer.load_state_dict(state)
        resumed_from = trainer.step
        with (
            progress_bar(method, job.steps, resumed_from, progress) as bar,
            folder.training(lambda: trainer.step, trainer.state_dict) if folder else nullcontext(),
        ):
            for step in trainer.steps():
                bar.update()
                if folder:
                    folder.after_step(step, trainer.state_dict, last=step == job.steps)
        encoder = trainer.finished_encoder()
        result = result_header(config, place, precision) | {
            "classes": encoder.classes,
            "images": job.images,
            "updates": trainer.step,
            "skipped_updates": trainer.guard.skipped,
            "resumed_from": resumed_from,
            "train_seconds": round(trainer.seconds, 2),
            "losses": trainer.losses,
            "validation_top1": 100 * trainer.best_accuracy if trainer.best_weights else None,
            "skipped_files": distributed.merged(images.skipped),
        }
        finished = folder is None or any(
            distributed.collect((folder.path / "result.json").exists())
        )
        if folder and not (finished and distributed.collect(encoder_is_intact(folder.path))[0]):
            folder.on_first_rank(lambda: save_encoder(encoder, folder.path))
        if folder and not finished:
            folder.on_first_rank(lambda: write_json(folder.path / "result.json", result))
    return encoder
