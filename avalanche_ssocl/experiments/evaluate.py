"""``ssocl eval``: score a frozen encoder offline."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.data import ImageData
from avalanche_ssocl.data.dataset import balanced_sample
from avalanche_ssocl.data.embedding import embed_all, refuse_trained_on
from avalanche_ssocl.data.first_release import began_in_first_release
from avalanche_ssocl.experiments import inputs
from avalanche_ssocl.experiments.job import Job, complete
from avalanche_ssocl.experiments.options import refuse_unused
from avalanche_ssocl.heads import fit_linear_probe, knn, solve_linear_probe
from avalanche_ssocl.heads.tally import ClassTally
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.runtime.tensors import unit

_PLACES_SCHEDULE: dict[str, Any] = {"epochs": 28, "milestones": (10 / 28, 18 / 28)}
"""Gallardo et al.'s, for Places-365."""


@dataclass(frozen=True)
class Probe:
    """The classifier that reads labels off the features."""

    probe: str = "knn"
    bank_size: int | None = None
    knn_k: int | None = None
    knn_temperature: float | None = None
    epochs: int | None = None
    lr: float | None = None
    weight_decay: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.probe == "knn":
            refuse_unused("to k-NN", epochs=self.epochs, lr=self.lr, weight_decay=self.weight_decay)
        else:
            refuse_unused(
                "to a linear probe", knn_k=self.knn_k, knn_temperature=self.knn_temperature
            )

    def _fit_linear(self, features: Tensor, labels: Tensor, data: ImageData) -> nn.Linear:
        """Solved to convergence, unless an option asks for the paper's SGD."""
        given = {"epochs": self.epochs, "lr": self.lr, "weight_decay": self.weight_decay}
        sgd: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        with seeded(self.seed, "probe"):
            if not sgd:
                return solve_linear_probe(features, labels, len(data.classes))
            schedule = _PLACES_SCHEDULE if data.name == "places365" else {}
            return fit_linear_probe(features, labels, len(data.classes), **schedule | sgd)

    def score(self, embed: Embedder, data: ImageData) -> dict[str, Any]:
        """The accuracy on the test set, and the sizes that it was measured at."""
        batch_size, n_classes = inputs.eval_batch_size(data.image_size), len(data.classes)
        train = embed_all(embed, balanced_sample(data.train, self.bank_size), batch_size)
        test = embed_all(embed, data.test, batch_size)
        labels = train.y.to(embed.device)
        if self.probe == "knn":
            k, temperature = self.knn_k or knn.K, self.knn_temperature or knn.TEMPERATURE
            scores = knn.knn_scores(test.x, unit(train.x), labels, n_classes, k, temperature).log()
        else:
            scores = self._fit_linear(train.x, labels, data)(test.x)
            if not scores.isfinite().all():
                raise FloatingPointError("the linear probe diverged: lower --lr")
            scores[:, labels.bincount(minlength=n_classes) == 0] = -torch.inf
        tally = ClassTally()
        tally.add(scores.cpu(), test.y)
        return {
            "top1": round(100 * tally.accuracy(), 4),
            "top5": round(100 * tally.accuracy(top5=True), 4),
            "bank_size": len(train.y),
            "test_size": len(test.y),
            "feature_width": train.x.shape[1],
        }


class _ScoringJob(Job):
    def __init__(self, probe: Probe, embed: Embedder, data: ImageData) -> None:
        self.probe = probe
        self.embed = embed
        self.data = data
        self.device = embed.device
        self.precision = embed.precision

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        started = time.perf_counter()
        return self.probe.score(self.embed, self.data) | {
            "image_size": self.data.image_size,
            "eval_seconds": round(time.perf_counter() - started, 2),
            "skipped_files": distributed.merged(self.data.skipped),
        }


def score_encoder(
    source: str | Path,
    images: inputs.DataChoice,
    probe: Probe,
    out: str | Path,
    *,
    base_only: bool,
    average_pool: bool,
    cache: str | Path | None,
    device: str | torch.device | None,
    precision: str,
) -> dict[str, Any]:
    """Score the encoder at ``source``, or recall its score, and return the result."""
    first_release = began_in_first_release(out)
    encoder = inputs.open_encoder(source, images.image_size, images.framing)
    data = whole = images.open(encoder.size, encoder.framing, first_release)
    if not first_release:
        inputs.refuse_unrecorded_leak(source, encoder, data, images.holdout)
    tell(data.summary())
    if base_only:
        base = inputs.base_classes(encoder, data)
        if not base:
            raise ValueError(f"{source} was not pre-trained on classes of {data.name}")
        data = data.only(base)
    data.require_labels("evaluation")
    if not data.test:
        raise ValueError(f"{data.name} has no test images")
    refuse_trained_on(encoder, data.test)

    config = {"command": "eval", "base_classes": base_only, "average_pool": average_pool}
    # The base classes follow from the encoder's seed, which must not set runs apart in a report.
    config |= images.config(data if first_release else whole, first_release)
    config |= inputs.encoder_config(source, encoder, first_release)
    config |= vars(probe) | {"precision": precision}
    if average_pool:
        encoder.readout = None
    with distributed.launched(resolve_device(device)) as place:
        resolved = resolve_precision(precision, place)
        embed = Embedder(encoder.to(place), place, resolved, inputs.open_cache(cache))
        return complete(_ScoringJob(probe, embed, data), out, config)
