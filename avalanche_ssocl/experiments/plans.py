"""What ``ssocl run`` streams: a dataset in some order, or a video."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from avalanche_ssocl.evaluation.probe import refuse_trained_on
from avalanche_ssocl.experiments.inputs import base_classes, open_data
from avalanche_ssocl.experiments.options import LABEL_METHODS, refuse_unused
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.streams import ImageData, live_stream, online_benchmark, video_frames
from avalanche_ssocl.streams.catalogue import is_video
from avalanche_ssocl.streams.first_release import began_in_first_release
from avalanche_ssocl.streams.orders import class_order
from avalanche_ssocl.views.framing import CENTRE, WHOLE, Framing, as_framing


@dataclass
class Plan:
    """A stream that can start at any batch, and what to test on."""

    size: int
    framing: Framing
    stream_from: Callable[[int], Iterable[Any]]
    length: int | None = None
    data: ImageData | None = None
    test_stream: Any = None
    base: ImageData | None = None
    """The encoder's pre-training classes, for the learners that initialise on them."""
    damaged: dict[str, str] = field(default_factory=dict)
    """A video's packets that could not be decoded."""

    @property
    def skipped(self) -> dict[str, str]:
        """What has been found unreadable so far, with the reason."""
        return self.data.skipped if self.data else self.damaged


def _video_plan(args: Namespace, encoder: Encoder | None) -> Plan:
    if args.method in LABEL_METHODS:
        raise ValueError(f"{args.method} needs labels, and a video has none")
    unused = ("root", "per_class", "holdout", "test_size", "bank_size", "class_order_seed")
    refuse_unused(args, (*unused, "eval_every"), "to a video")
    refuse_unused(args, () if args.order == "temporal" else ("order",), "to a video")
    stride, size = args.frame_stride or 1, encoder.size if encoder else args.image_size
    first = next(iter(live_stream(video_frames(args.data, stride), 1, size)), None)
    if first is None:
        raise ValueError(f"{args.data} has no frames")
    size = first.image_set.read().x.shape[-1]

    taken = "every frame" if stride == 1 else f"one frame in {stride}"
    tell(f"{Path(args.data).name}: {taken}, without labels")
    usual = CENTRE if began_in_first_release(args.out) else WHOLE
    framing = encoder.framing if encoder else as_framing(args.framing) or usual
    damaged: dict[str, str] = {}

    def stream_from(start: int) -> Iterable[Any]:
        frames = video_frames(args.data, stride, start * args.batch_size, damaged)
        left = None if args.max_batches is None else args.max_batches - start
        return islice(live_stream(frames, args.batch_size, size, start, framing), left)

    return Plan(size, framing, stream_from, damaged=damaged)


def make_plan(args: Namespace, encoder: Encoder | None) -> Plan:
    """Open the data and fix the order of arrival."""
    if is_video(args.data):
        return _video_plan(args, encoder)
    refuse_unused(args, ("frame_stride",), "to images")
    data, base, classes = open_data(args, encoder), [], None
    tell(data.summary())
    if encoder and data.test:
        refuse_trained_on(encoder, data.test)
    if args.method in LABEL_METHODS:
        data.require_labels(args.method)
        base = base_classes(encoder, data)
        rest = [c for c in class_order(len(data.classes), args.class_order_seed) if c not in base]
        classes = rest if args.method == "slda" else base + rest
    benchmark = online_benchmark(
        data,
        args.order,
        args.batch_size,
        args.seed,
        class_order_seed=args.class_order_seed,
        classes=classes,
    )
    stream = benchmark.train_stream[: args.max_batches]
    return Plan(
        data.image_size,
        encoder.framing if encoder else as_framing(args.framing) or data.train.source.frame,
        lambda start: stream[start:],
        len(stream),
        data,
        benchmark.test_stream if data.test else None,
        data.only(base) if base else None,
    )
