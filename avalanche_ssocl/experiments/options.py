"""What each option of a command means, and the values that it may take.

Which options a command has, and their defaults, stand in its function; see `commands`. This module
imports nothing heavy, so that ``--help`` is quick.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from avalanche_ssocl.experiments.protocols import PROTOCOLS
from avalanche_ssocl.methods import METHODS, PRETRAINING_METHODS
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most, one_of
from avalanche_ssocl.runtime.choices import BACKBONES, MODES, ORDERS, PRECISIONS

BATCH_SIZE = 100
"""Imai et al.'s stream batch."""
_LARGEST = 2**63 - 1
"""The largest count that a tensor can hold."""


class Option(NamedTuple):
    """One option. A sequence as ``kind`` lists its choices, and ``bool`` makes it a flag."""

    kind: type | Sequence[str]
    help: str
    minimum: float | None = None
    maximum: float | None = None

    def check(self, name: str, value: Any) -> None:
        """Refuse a value that is out of range, or is not one of the choices."""
        if isinstance(value, str) and not value:
            raise ValueError(f"{name} is empty")
        if isinstance(value, str) and not isinstance(self.kind, type):
            one_of(name, value, self.kind)
        if self.minimum is not None:
            at_least(self.minimum, **{name: value})
        if self.maximum is not None:
            at_most(self.maximum, **{name: value})


def _count(help: str, minimum: int = 1, maximum: int = _LARGEST) -> Option:
    return Option(int, help, minimum, maximum)


_DATASETS = (
    "a folder, a CSV file of paths and labels, package.module:function, or cifar10, cifar100,"
    " imagenet, imagenet100, tinyimagenet, gtsrb, core50, core50-objects, places365 or synthetic"
)
_ENCODER = "a run's output folder, a ResNet checkpoint (FILE or FILE::PREFIX), or a timm name"

_OPTIONS = {
    "method": Option(str, f"{', '.join(METHODS)}, or package.module:Class"),
    "data": Option(str, _DATASETS),
    "out": Option(str, "the output folder; the same command resumes it"),
    "root": Option(str, "where a named dataset lies (default: ~/.avalanche/data/NAME)"),
    "per_class": _count("use this many training images of each class"),
    "image_size": _count("scale images to this many pixels a side", 8, LIMITS["image_size"]),
    "framing": Option(
        ("whole", "centre"),
        "squeeze the whole frame into the square, or cut out its centre (default: the encoder's or"
        " the named dataset's rule, or else whole)",
    ),
    "holdout": _count("test on about this many training images, kept out of training"),
    "unlabelled": Option(bool, "use every image in file order, and read no labels from folders"),
    "seed": _count("seeds the weights, the views and the shuffling", minimum=0),
    "order": Option(ORDERS, "the order of the stream"),
    "class_order_seed": _count("shuffles the order of the classes", minimum=0),
    "batch_size": _count(f"images in a stream batch (default: {BATCH_SIZE})"),
    "protocol": Option(
        tuple(PROTOCOLS), "set the stream, memory, probe and cost as Cignoni et al. 2025 do"
    ),
    "experiences": _count("stream so many groups of random classes, and evaluate after each"),
    "validation": Option(float, "keep this share of the training images for the probe", 0, 1),
    "max_batches": _count("stop after this many stream batches"),
    "frame_stride": _count("take every so many frames of a video"),
    "encoder": Option(str, _ENCODER),
    "continue_from": Option(str, "carry on a finished run, with its settings, on new data"),
    "backbone": Option(BACKBONES, "the untrained network (default: the method's)"),
    "rehearsals": Option(
        float, "K, the updates for each stream batch; may be a fraction", 0.01, LIMITS["rehearsals"]
    ),
    "views": _count("N, the views of each image", 2, LIMITS["views"]),
    "mem_size": _count("M, the buffer's capacity", maximum=LIMITS["mem_size"]),
    "replay_size": _count("images drawn from the buffer for an update", minimum=0),
    "buffer": Option(("cosine", "reservoir", "random", "fifo", "psa", "none"), "the eviction rule"),
    "mode": Option(MODES, "what an update is drawn from"),
    "lr": Option(float, "the learning rate (default: the method's)", minimum=0),
    "readout": Option(("on", "off"), "end the encoder in a fitted readout (default: the method's)"),
    "augment": Option(("fast", "lightly"), "batched views, or Lightly's per image"),
    "mcc_as_printed": Option(bool, "use the paper's Eq. 3 rather than its code (ssocl only)"),
    "gradients": Option(bool, "record the similarity of consecutive gradients"),
    "eval_every": _count("evaluate every so many stream batches"),
    "bank_size": _count("images in the k-NN bank (default: the whole training set)"),
    "test_size": _count("images in the test set (default: all)"),
    "knn_k": _count("the neighbours that vote (default: 20)"),
    "knn_temperature": Option(float, "of their weights (default: 0.07)", minimum=1e-6),
    "probe": Option(("knn", "linear"), "the classifier"),
    "base_classes": Option(bool, "score only the classes that the encoder was pre-trained on"),
    "average_pool": Option(bool, "score the backbone's global average, without any readout"),
    "classes": _count("use the first so many classes of a seeded order (default: all)"),
    "epochs": _count("0 saves the untrained network (default: the method's)", minimum=0),
    "cache": Option(
        str, "the cache file for a frozen encoder, or 'none' (default: in ~/.cache/avalanche-ssocl)"
    ),
    "checkpoint_every": _count("batches between checkpoints (default: one a minute)"),
    "device": Option(str, "cpu, cuda, cuda:N or mps (default: cuda where there is one)"),
    "precision": Option(PRECISIONS, "auto is bfloat16 where native"),
    "shard": Option(str, "I/N runs the I-th of N parts"),
    "dry_run": Option(bool, "only list the cells, and time a few batches of each"),
}
_PARTICULAR = {
    "run": {
        "data": Option(str, f"a video file or a folder of them, {_DATASETS}"),
        "probe": Option(("knn", "linear"), "what scores a label-free method (default: knn)"),
        "encoder": Option(str, f"start from {_ENCODER}"),
    },
    "pretrain": {
        "method": Option(str, f"{', '.join(PRETRAINING_METHODS)}, or package.module:Name"),
        "batch_size": _count("images in a step (default: the method's)"),
        "eval_every": _count("score by k-NN every so many epochs"),
    },
    "evaluate": {
        "epochs": _count("fit the linear probe by the paper's SGD: 100, or 28 on places365"),
        "lr": Option(float, "likewise: 0.1, and the paper uses 30 for MoCo", minimum=0),
        "weight_decay": Option(float, "likewise: 1e-5, and 0 for MoCo", minimum=0),
    },
    "embed": {
        "data": Option(str, "a folder of images, searched at any depth"),
        "out": Option(str, "the .npz file to write, with features and paths"),
    },
    "predict": {
        "model": Option(str, "the output folder of a run that learned labels"),
        "data": Option(str, "a folder of images or of videos, searched at any depth, or a video"),
        "out": Option(str, "the .csv file to write"),
    },
    "export": {
        "model": Option(str, f"a labelled run's folder for its classifier; or {_ENCODER}"),
        "out": Option(str, "the .onnx or .pt2 file to write"),
    },
    "demo": {"out": Option(str, "the output folder (default: runs/demo-NAME)")},
    "sweep": {"out": Option(str, "the folder for every run")},
    "report": {"out": Option(str, "the folder for the report")},
}

INCIDENTAL = ("out", "device", "cache", "checkpoint_every")
"""Options that may change when a run resumes, since they do not change what it learns."""


def flag(name: str) -> str:
    """An option's spelling on the command line."""
    return "--" + name.replace("_", "-")


def defaults_of(command: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's default, or ``inspect.Parameter.empty`` if it must be given."""
    return {name: p.default for name, p in inspect.signature(command).parameters.items()}


def options_of(command: Callable[..., Any]) -> dict[str, Option]:
    """The parameters of ``command`` that are options on the command line and keys in a grid."""
    known = _OPTIONS | _PARTICULAR[command.__name__]
    return {name: known[name] for name in defaults_of(command) if name in known}


def check_options(
    command: Callable[..., Any], values: Mapping[str, Any], spell: Callable[[str], str] = str
) -> None:
    """Refuse any value that is out of range. ``spell`` names its option in the message."""
    for name, option in options_of(command).items():
        option.check(spell(name), values.get(name))


def refuse_unused(reason: str, **values: object) -> None:
    """Refuse options that were given, and would silently do nothing."""
    for name, value in values.items():
        if value is not None and value is not False:
            raise ValueError(f"{flag(name)} does not apply {reason}")
