"""``ssocl eval``: score a frozen encoder offline."""

import time
from argparse import Namespace
from typing import Any

import torch

from avalanche_ssocl.evaluation.base import ClassTally
from avalanche_ssocl.evaluation.probe import embed_all, refuse_trained_on
from avalanche_ssocl.experiments.cli import say
from avalanche_ssocl.experiments.inputs import (
    base_classes,
    eval_batch_size,
    identity,
    open_cache,
    open_data,
    open_encoder,
)
from avalanche_ssocl.heads import fit_linear_probe, knn_scores
from avalanche_ssocl.losses.base import unit
from avalanche_ssocl.models.frozen import FrozenFeatures
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.files import write_json
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.runtime.record import result_header
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import ImageData
from avalanche_ssocl.streams.data import balanced_sample
from avalanche_ssocl.streams.first_release import began_in_first_release


def _score(args: Namespace, embed: FrozenFeatures, data: ImageData) -> dict[str, Any]:
    started, n_classes = time.perf_counter(), len(data.classes)
    image_size = data.image_size
    size = eval_batch_size(image_size)
    train = embed_all(embed, balanced_sample(data.train, args.bank_size), size)
    test, labels = embed_all(embed, data.test, size), train.y.to(embed.device)
    if args.probe == "knn":
        scores = knn_scores(test.x, unit(train.x), labels, n_classes).log()
    else:
        epochs, drops = (28, (10 / 28, 18 / 28)) if data.name == "places365" else (100, (0.6, 0.8))
        with seeded(args.seed, "probe"):
            probe = fit_linear_probe(
                train.x, labels, n_classes, args.epochs or epochs, args.lr, args.weight_decay, drops
            )
        if not (scores := probe(test.x)).isfinite().all():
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
        "image_size": image_size,
        "eval_seconds": round(time.perf_counter() - started, 2),
        "skipped_files": distributed.merged(data.skipped),
    }


def main(args: Namespace) -> None:
    """The command."""
    encoder = open_encoder(args)
    assert encoder is not None
    data = open_data(args, encoder)
    tell(data.summary())
    whole = data
    if args.base_classes:
        if not (base := base_classes(encoder, data)):
            raise ValueError(f"{args.encoder} was not pre-trained on classes of {data.name}")
        data = data.only(base)
    data.require_labels("evaluation")
    if not data.test:
        raise ValueError(f"{data.name} has no test images")
    refuse_trained_on(encoder, data.test)
    # The base classes follow from the encoder's seed, which must not set runs apart in a report.
    config = identity(args, data if began_in_first_release(args.out) else whole, encoder)
    if args.average_pool:
        encoder.readout = None
    with (
        distributed.launched(resolve_device(args.device)) as device,
        RunFolder(args.out, config) as folder,
    ):
        if not (result := distributed.collect(read_result(folder.path))[0]):
            precision = resolve_precision(args.precision, device)
            embed = FrozenFeatures(encoder.to(device), device, precision, open_cache(args))
            scores = _score(args, embed, data)
            result = result_header(config, device, precision) | scores
            folder.on_first_rank(lambda: write_json(folder.path / "result.json", result))
    say(f"{args.probe} top-1 {result['top1']:.2f}%, top-5 {result['top5']:.2f}%")
