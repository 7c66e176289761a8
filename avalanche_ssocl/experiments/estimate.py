"""A rough time for a sweep's cells: their arithmetic, over this machine's measured rate."""

import functools
import time
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import avalanche_ssocl
from avalanche_ssocl.experiments.cli import parse
from avalanche_ssocl.experiments.grid import Cell
from avalanche_ssocl.experiments.methods import STRATEGIES
from avalanche_ssocl.experiments.options import LABEL_METHODS
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.pretraining import METHODS
from avalanche_ssocl.runtime.device import autocast, resolve_device, resolve_precision
from avalanche_ssocl.streams import load_data

_TRAINING = 3
"""A forward and backward pass, in forward passes."""
_PRETRAINING_VIEWS = {"supervised": 1, "supervised-lt": 1, "supervised-sa": 3.1, "swav": 3.1}
_PRETRAINING_VIEWS |= {"moco-v2": 1.3, "barlow-twins": 2, "mcc": 20}
_HEAD_FLOPS = dict.fromkeys(("ssocl", "emp-ssl"), 2 * 4096 * (512 + 4096 + 1024))
"""For each view. The other methods' heads are too small to matter."""
_REMIND_IMAGES = 51 * _TRAINING / 8
"""A step trains 51 maps on about an eighth of the network."""
_VIEW_COST = {"ssocl-fast": 0.56 / 4, "scale": 2.5}
"""Against a full-size view of one stream batch: fewer and smaller, or replay and a teacher too."""
_START_SECONDS = 2


@functools.cache
def _flops(backbone: str, size: int) -> int:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        named_backbone(backbone, size, 0).eval()(torch.zeros(1, 3, size, size))
    return counter.get_total_flops()


@functools.cache
def _rate(backbone: str, device_name: str | None, precision: str) -> float:
    """Narrow networks reach less of a processor's rate, so they are timed apart."""
    device, backbone = resolve_device(device_name), backbone.replace("resnet18", "fastnet")
    encoder = Encoder(named_backbone(backbone, 32, 0), 32).to(device)
    batch = 2000 if device.type == "cuda" else 100
    for _ in range(2):
        started = time.perf_counter()
        with autocast(device, resolve_precision(precision, device)):
            encoder.encode(encoder.test_pattern(32, batch)).sum().backward()
        next(encoder.parameters()).sum().item()
    return _TRAINING * batch * _flops(backbone, 32) / (time.perf_counter() - started)


@functools.cache
def _shape(data: str, root: str | None, size: int | None, unlabelled: bool) -> tuple[int, ...]:
    found = load_data(data, root, size, unlabelled=unlabelled)
    return len(found.train), len(found.test or ()), max(1, len(found.classes)), found.image_size


def estimate_seconds(cell: Cell) -> float:
    """Good to a factor of two or three. A video, whose length is unknown, counts as nothing."""
    args, origin = parse(cell.arguments(Path())), cell.origin.options
    public = "encoder" in origin and not Path(origin["encoder"]).is_dir()
    size = args.image_size or origin.get("image_size") or (224 if public else None)
    unlabelled = bool(vars(args).get("unlabelled"))
    try:
        train, test, classes, size = _shape(args.data, args.root, size, unlabelled)
    except (OSError, ValueError):
        return 0.0
    train = min(train, classes * (args.per_class or train))
    fast = origin.get("method") == "ssocl-fast" and not public
    backbone = origin.get("backbone", "fastnet" if fast else "resnet18")
    flops, rate = _flops(backbone, size), _rate(backbone, args.device, args.precision)
    if cell.command == "pretrain":
        epochs = METHODS[args.method].epochs if args.epochs is None else args.epochs
        share = (args.classes or classes) / classes
        passes = train * share * epochs * _TRAINING * _PRETRAINING_VIEWS[args.method]
        return _START_SECONDS + passes * flops / rate
    test = min(test, args.holdout or args.test_size or test)
    passes = min(train, args.bank_size or train) + test
    if cell.command == "run":
        streamed = min(train, args.batch_size * (args.max_batches or train))
        evaluations = 2 + (streamed / args.batch_size // args.eval_every if args.eval_every else 0)
        if args.method in LABEL_METHODS:
            passes += (
                streamed * _REMIND_IMAGES + evaluations * test if args.method == "remind" else 0
            )
        else:
            method = getattr(avalanche_ssocl, STRATEGIES[args.method])
            updates = args.rehearsals or (
                1 if args.method == "simsiam" else method.default_rehearsals
            )
            views = (args.views or method.default_views) * _VIEW_COST.get(args.method, 1)
            views *= 1 + _HEAD_FLOPS.get(args.method, 0) / flops
            passes = evaluations * passes + streamed * updates * views * _TRAINING
    return _START_SECONDS + passes * flops / rate
