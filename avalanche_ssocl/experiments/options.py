"""Every option of the commands that train or measure, for the command line and for sweeps.

This module imports nothing heavy, so that ``--help`` is quick.
"""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from avalanche_ssocl.runtime.checks import LIMITS

STREAM_METHODS = ("ssocl", "ssocl-fast", "emp-ssl", "minred", "scale", "simsiam")
LABEL_METHODS = ("slda", "softmax", "remind")
PRETRAIN_METHODS = (
    "supervised",
    "supervised-lt",
    "supervised-sa",
    "moco-v2",
    "barlow-twins",
    "swav",
    "mcc",
)
ORDERS = ("iid", "seq", "seq-bl", "seq-im", "seq-cc", "temporal")
_LARGEST = 2**63 - 1
"""The largest count that a tensor can hold."""


class Option(NamedTuple):
    """One option. A sequence as ``kind`` lists its choices, and ``bool`` makes it a flag."""

    kind: type | Sequence[str]
    help: str
    default: object = None
    minimum: float | None = None
    required: bool = False
    maximum: float | None = None


def _count(
    help: str, default: int | None = None, minimum: int = 1, maximum: int = _LARGEST
) -> Option:
    return Option(int, help, default, minimum, maximum=maximum)


_DATA = {
    "data": Option(
        str,
        "a folder, a CSV file of paths and labels, or cifar10, cifar100, imagenet, imagenet100,"
        " tinyimagenet, gtsrb, core50, core50-objects, places365 or synthetic",
        required=True,
    ),
    "out": Option(str, "the output folder; the same command resumes it", required=True),
    "root": Option(str, "where a named dataset lies (default: ~/.avalanche/data/NAME)"),
    "per_class": _count("use this many training images of each class"),
    "image_size": _count("scale images to this many pixels a side", None, 8, LIMITS["image_size"]),
    "framing": Option(
        ("whole", "centre"),
        "squeeze the whole frame into the square, or cut out its centre (default: the encoder's or"
        " the named dataset's rule, or else whole)",
    ),
    "holdout": _count("test on about this many training images, kept out of training"),
    "seed": _count("seeds the weights, the views and the shuffling", 0, minimum=0),
}
_MACHINE = {
    "device": Option(str, "cpu, cuda or cuda:N (default: cuda where there is one)"),
    "precision": Option(("auto", "float32", "bfloat16"), "auto is bfloat16 where native", "auto"),
}
_ENCODER = "a run's output folder, a ResNet checkpoint (FILE or FILE::PREFIX), or a timm name"
_SCORING = {
    "bank_size": _count("images in the k-NN bank (default: the whole training set)"),
    "test_size": _count("images in the test set (default: all)"),
    "cache": Option(
        str, "the cache file for a frozen encoder, or 'none' (default: in ~/.cache/avalanche-ssocl)"
    ),
}
_TRAINING = {
    "unlabelled": Option(bool, "use every image in file order, and read no labels from folders"),
    "backbone": Option(
        ("resnet18", "fastnet", "fastnet-small"), "the untrained network (default: the method's)"
    ),
    "lr": Option(float, "the learning rate (default: the method's)", minimum=0),
    "class_order_seed": _count("shuffles the order of the classes", minimum=0),
    "checkpoint_every": _count("batches between checkpoints (default: one a minute)"),
}

OPTIONS: dict[str, dict[str, Option]] = {
    "run": {
        "method": Option(STREAM_METHODS + LABEL_METHODS, "what learns", required=True),
        **_DATA,
        "data": _DATA["data"]._replace(help="a video file, " + _DATA["data"].help),
        "order": Option(ORDERS, "the order of the stream", "seq"),
        "batch_size": _count("images in a stream batch", 100),
        "max_batches": _count("stop after this many stream batches"),
        "frame_stride": _count("take every so many frames of a video"),
        "encoder": Option(str, f"start from {_ENCODER}"),
        "rehearsals": Option(
            float,
            "K, the updates for each stream batch; may be a fraction",
            minimum=0.01,
            maximum=LIMITS["rehearsals"],
        ),
        "views": _count("N, the views of each image", None, 2, LIMITS["views"]),
        "mem_size": _count("M, the buffer's capacity", maximum=LIMITS["mem_size"]),
        "buffer": Option(("cosine", "reservoir", "random", "fifo", "psa"), "the eviction rule"),
        "mode": Option(("buffer-only", "stream+replay"), "what an update is drawn from"),
        "augment": Option(("fast", "lightly"), "batched views, or Lightly's per image", "fast"),
        "mcc_as_printed": Option(bool, "use the paper's Eq. 3 rather than its code (ssocl only)"),
        "gradients": Option(bool, "record the similarity of consecutive gradients"),
        "eval_every": _count("evaluate every so many stream batches"),
        **_SCORING,
        **_TRAINING,
        **_MACHINE,
    },
    "pretrain": {
        "method": Option(PRETRAIN_METHODS, "how to pre-train", required=True),
        **_DATA,
        "classes": _count("use the first so many classes of a seeded order (default: all)"),
        "epochs": _count("0 saves the untrained network (default: the method's)", minimum=0),
        "batch_size": _count("images in a step (default: the method's)"),
        **_TRAINING,
        **_MACHINE,
    },
    "eval": {
        "encoder": Option(str, _ENCODER, required=True),
        "probe": Option(("knn", "linear"), "the classifier", "knn"),
        **_DATA,
        "base_classes": Option(bool, "score only the classes that the encoder was pre-trained on"),
        "average_pool": Option(bool, "score the backbone's global average, without any readout"),
        "epochs": _count("of the linear probe (default: 100, and 28 on places365)"),
        "lr": Option(float, "of the linear probe; the paper uses 30 for MoCo", 0.1, minimum=0),
        "weight_decay": Option(float, "of the linear probe; 0 for MoCo", 1e-5, minimum=0),
        **_SCORING,
        **_MACHINE,
    },
    "embed": {
        "encoder": Option(str, _ENCODER, required=True),
        "data": Option(str, "a folder of images, searched at any depth", required=True),
        "out": Option(str, "the .npz file to write, with features and paths", required=True),
        "image_size": _DATA["image_size"],
        "framing": _DATA["framing"],
        **_MACHINE,
    },
    "demo": {
        "data": _DATA["data"]._replace(default="synthetic", required=False),
        "root": _DATA["root"],
        "unlabelled": _TRAINING["unlabelled"],
        "out": Option(str, "the output folder (default: runs/demo-NAME)"),
        **_MACHINE,
    },
}

INCIDENTAL = ("out", "device", "cache", "checkpoint_every")
"""Options that may change when a run resumes, since they do not change what it learns."""


def flag(name: str) -> str:
    """An option's spelling on the command line."""
    return "--" + name.replace("_", "-")


def as_flags(options: Mapping[str, object]) -> list[str]:
    """Options as a command line. ``False`` leaves one out."""
    given = {name: value for name, value in options.items() if value is not False}
    return [flag(k) if value is True else f"{flag(k)}={value}" for k, value in given.items()]


_LABEL_FREE_ONLY = (
    "rehearsals",
    "views",
    "buffer",
    "mode",
    "augment",
    "gradients",
    "bank_size",
    "unlabelled",
)


def refuse_unused(args: Namespace, names: tuple[str, ...], reason: str) -> None:
    """Refuse options that would silently do nothing."""
    for name in names:
        value = getattr(args, name)
        if value is not False and value != OPTIONS[args.command][name].default:
            raise ValueError(f"{flag(name)} does not apply {reason}")


def check_method_options(args: Namespace) -> None:
    """Refuse options that the method does not take."""
    if args.command == "eval" and args.probe == "knn":
        refuse_unused(args, ("epochs", "lr", "weight_decay"), "to k-NN")
    if args.command != "run":
        return
    unused: tuple[str, ...] = () if args.method == "ssocl" else ("mcc_as_printed",)
    unused += _LABEL_FREE_ONLY if args.method in LABEL_METHODS else ()
    unused += ("mem_size", "lr") if args.method == "slda" else ()
    refuse_unused(args, unused, f"to {args.method}")
    refuse_unused(args, ("backbone",) if args.encoder else (), "with --encoder")
