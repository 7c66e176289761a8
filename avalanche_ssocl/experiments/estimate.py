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
from avalanche_ssocl.models import Encoder, FastNet
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.pretraining import METHODS
from avalanche_ssocl.runtime.device import autocast, resolve_device, resolve_precision
from avalanche_ssocl.streams import load_data

_TRAINING = 3
"""A forward and backward pass, in forward passes."""
_PRETRAINING_VIEWS = {"supervised": 1, "supervised-lt": 1, "supervised-sa": 3.1, "swav": 3.1}
_PRETRAINING_VIEWS |= {"moco-v2": 1.3, "barlow-twins": 2, "mcc": 20}
_REMIND_IMAGES = 51 * _TRAINING / 8
"""A step trains 51 maps on about an eighth of the network."""
_START_SECONDS = 2


@functools.cache
def _flops(backbone: str, size: int) -> int:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        named_backbone(backbone, size, 0).eval()(torch.zeros(1, 3, size, size))
    return counter.get_total_flops()


@functools.cache
def _rate(device_name: str | None, precision: str) -> float:
    device = resolve_device(device_name)
    encoder, batch = Encoder(FastNet(), 32).to(device), 2000 if device.type == "cuda" else 50
    for _ in range(3):
        started = time.perf_counter()
        with autocast(device, resolve_precision(precision, device)):
            encoder.encode(encoder.test_pattern(32, batch)).sum().backward()
        next(encoder.parameters()).sum().item()
    return _TRAINING * batch * _flops("fastnet", 32) / (time.perf_counter() - started)


@functools.cache
def _shape(data: str, root: str | None, size: int | None) -> tuple[int, int, int, int]:
    found = load_data(data, root, size)
    return len(found.train), len(found.test or ()), max(1, len(found.classes)), found.image_size


def estimate_seconds(cell: Cell) -> float:
    """Good to a factor of two or three. A cell whose data cannot be opened counts as nothing."""
    args, origin = parse(cell.arguments(Path())), cell.origin.options
    public = "encoder" in origin and not Path(origin["encoder"]).is_dir()
    size = args.image_size or origin.get("image_size") or (224 if public else None)
    try:
        train, test, classes, size = _shape(args.data, args.root, size)
    except (OSError, ValueError):
        return 0.0
    train = min(train, classes * (args.per_class or train))
    fast = origin.get("method") == "ssocl-fast" and not public
    flops = _flops(origin.get("backbone", "fastnet" if fast else "resnet18"), size)
    if cell.command == "pretrain":
        epochs = METHODS[args.method].epochs if args.epochs is None else args.epochs
        share = (args.classes or classes) / classes
        passes = train * share * epochs * _TRAINING * _PRETRAINING_VIEWS[args.method]
        return _START_SECONDS + passes * flops / _rate(args.device, args.precision)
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
            views = (args.views or method.default_views) / (4 if args.method == "ssocl-fast" else 1)
            passes = evaluations * passes + streamed * updates * views * _TRAINING
    return _START_SECONDS + passes * flops / _rate(args.device, args.precision)
