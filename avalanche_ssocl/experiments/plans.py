"""What ``ssocl run`` streams: a dataset in some order, or a video."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from avalanche_ssocl.data import ImageData, ImageSet
from avalanche_ssocl.data.catalogue import is_video
from avalanche_ssocl.data.embedding import refuse_trained_on
from avalanche_ssocl.data.orders import class_order
from avalanche_ssocl.data.video import Bookmark, video_files
from avalanche_ssocl.experiments.continuing import EarlierRun
from avalanche_ssocl.experiments.inputs import DataChoice, base_classes
from avalanche_ssocl.experiments.method_choice import MethodChoice
from avalanche_ssocl.experiments.options import refuse_unused
from avalanche_ssocl.experiments.protocols import PROTOCOLS
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.streams import OnlineBenchmark, live_stream, online_benchmark, video_frames
from avalanche_ssocl.views.framing import CENTRE, WHOLE, Framing, as_framing


@dataclass(frozen=True)
class StreamChoice:
    """How the images arrive; see `online_benchmark` and `video_frames`."""

    order: str
    max_batches: int | None
    frame_stride: int | None
    seed: int
    class_order_seed: int | None
    protocol: str | None
    batch_size: int
    experiences: int | None
    validation: float | None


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
    benchmark: OnlineBenchmark | None = None
    """Its ``data`` leaves out any validation images, which `data` includes."""
    streamed: ImageSet | None = None
    damaged: dict[str, str] = field(default_factory=dict)
    """A video's packets that could not be decoded."""
    bookmark: Bookmark = field(default_factory=Bookmark)
    """Where a video can be taken up again."""

    @property
    def skipped(self) -> dict[str, str]:
        """What has been found unreadable so far, with the reason."""
        return self.data.skipped if self.data else self.damaged


def _video_plan(
    images: DataChoice, stream: StreamChoice, encoder: Encoder | None, first_release: bool
) -> Plan:
    refuse_unused(
        "to a video",
        root=images.root,
        per_class=images.per_class,
        holdout=images.holdout,
        test_size=images.test_size,
        class_order_seed=stream.class_order_seed,
        protocol=stream.protocol,
        experiences=stream.experiences,
        validation=stream.validation,
        order=stream.order not in ("seq", "temporal"),
    )
    stride = stream.frame_stride or 1
    asked_size = encoder.size if encoder else images.image_size
    first = next(iter(live_stream(video_frames(images.data, stride), 1, asked_size)), None)
    if first is None:
        raise ValueError(f"{images.data} has no frames")
    size = first.image_set.read().x.shape[-1]

    taken = "every frame" if stride == 1 else f"one frame in {stride}"
    count = len(video_files(images.data))
    tell(f"{Path(images.data).name}: {taken}{f' of {count} videos' * (count > 1)}, without labels")
    usual = CENTRE if first_release else WHOLE
    framing = encoder.framing if encoder else as_framing(images.framing) or usual
    damaged: dict[str, str] = {}
    bookmark = Bookmark()

    def stream_from(start: int) -> Iterable[Any]:
        frames = video_frames(images.data, stride, start * stream.batch_size, damaged, bookmark)
        left = None if stream.max_batches is None else stream.max_batches - start
        return islice(live_stream(frames, stream.batch_size, size, start, framing), left)

    return Plan(size, framing, stream_from, damaged=damaged, bookmark=bookmark)


def make_plan(
    method: MethodChoice,
    images: DataChoice,
    stream: StreamChoice,
    encoder: Encoder | None,
    first_release: bool,
    earlier: EarlierRun | None,
) -> Plan:
    """Open the data and fix the order of arrival."""
    if is_video(images.data):
        if method.strategy.needs_labels:
            raise ValueError(f"{method.name} needs labels, and a video has none")
        return _video_plan(images, stream, encoder, first_release)
    refuse_unused("to images", frame_stride=stream.frame_stride)
    size, framing = (encoder.size, encoder.framing) if encoder else (None, None)
    data = images.open(size, framing, first_release)
    data = earlier.unseen(data) if earlier and data.classes else data
    tell(data.summary())
    if encoder and data.test:
        refuse_trained_on(encoder, data.test)
    base: list[int] = []
    classes = None
    if method.strategy.needs_labels:
        data.require_labels(method.name)
        base = [] if earlier else base_classes(encoder, data)
        rest = [c for c in class_order(len(data.classes), stream.class_order_seed) if c not in base]
        classes = base + rest if method.strategy.streams_base else rest
    experiences = stream.experiences
    if stream.protocol and experiences == PROTOCOLS[stream.protocol].options["experiences"]:
        data.require_labels(f"--protocol {stream.protocol}")
        experiences = min(experiences or 1, len(data.classes))  # It may have fewer classes.
    benchmark = online_benchmark(
        data,
        stream.order,
        stream.batch_size,
        stream.seed,
        class_order_seed=stream.class_order_seed,
        classes=classes,
        experiences=experiences,
        validation=stream.validation,
    )
    batches = benchmark.train_stream[: stream.max_batches]
    return Plan(
        data.image_size,
        framing or as_framing(images.framing) or data.train.source.frame,
        lambda start: batches[start:],
        len(batches),
        data,
        benchmark.test_stream if data.test else None,
        data.only(base) if base else None,
        benchmark,
        batches.image_set,
    )
