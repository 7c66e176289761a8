"""Online scenarios whose streams are sized, sliceable and lazy."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from avalanche.benchmarks.scenarios import (
    CLScenario,
    CLStream,
    DatasetExperience,
    OnlineCLExperience,
)
from avalanche.benchmarks.utils import AvalancheDataset

from avalanche_ssocl.avalanche_compat import SliceableStream
from avalanche_ssocl.data.adapters import labels_of
from avalanche_ssocl.data.catalogue import load_data
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.images import ImageSet, looking_ahead
from avalanche_ssocl.data.orders import class_order, stream_order
from avalanche_ssocl.runtime.checks import at_least, one_of
from avalanche_ssocl.runtime.choices import ORDERS
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.streams.datasets import avalanche_dataset
from avalanche_ssocl.views.framing import Framing


class ImageExperience(DatasetExperience):
    """An experience that our strategies read in whole batches, and others as a ``dataset``."""

    def __init__(self, images: ImageSet, stream: CLStream, index: int = 0) -> None:
        DatasetExperience.__init__(self, dataset=None, current_experience=index)
        self.image_set, self.origin_stream = images, stream
        self.task_labels = [0]
        self._made: list[AvalancheDataset] = []  # Shared with the copies that Avalanche makes.

    @property
    def dataset(self) -> AvalancheDataset:
        """``(x, y, task)`` items, built when first asked for."""
        if not self._made:
            self._made.append(avalanche_dataset(self.image_set))
        return self._made[0]

    @property
    def classes_in_this_experience(self) -> list[int]:
        """The labels present."""
        return labels_of(self.image_set).unique().tolist()

    def prefetch(self) -> None:
        """Start decoding."""
        self.image_set.prefetch()


class StreamBatch(ImageExperience, OnlineCLExperience):
    """One batch of an online stream. It reveals no task boundary."""

    def __init__(self, images: ImageSet, stream: CLStream, index: int, length: int | None) -> None:
        super().__init__(images, stream, index)
        self.access_task_boundaries, self.origin_experience = False, None
        self.subexp_size, self.sub_stream_length = len(images), length
        self.is_first_subexp, self.is_last_subexp = index == 0, index + 1 == length


class ImageStream(SliceableStream):
    """``images`` in batches of ``batch_size``, or as one experience. Nothing is cached."""

    def __init__(
        self, name: str, images: ImageSet, batch_size: int | None, benchmark: CLScenario
    ) -> None:
        self.images, self.batch_size = images, batch_size
        super().__init__(name, benchmark, set_stream_info=False)

    @property
    def image_set(self) -> ImageSet:
        """The images of this stream or slice, in order."""
        if self.slice_ids is None:
            return self.images
        parts = [self._make_experience(index).image_set.rows for index in self.slice_ids]
        return ImageSet(self.images.source, torch.cat([self.images.rows[:0], *parts]))

    def _full_length(self) -> int:
        return math.ceil(len(self.images) / self.batch_size) if self.batch_size else 1

    def _make_experience(self, experience_idx: int) -> ImageExperience:
        index = range(self._full_length())[experience_idx]
        if self.batch_size is None:
            return ImageExperience(self.images, self)
        batch = self.images[index * self.batch_size : (index + 1) * self.batch_size]
        return StreamBatch(batch, self, index, self._full_length())

    def __iter__(self) -> Iterator[ImageExperience]:
        experiences: Iterator[ImageExperience] = super().__iter__()
        return looking_ahead(experiences) if self.batch_size else experiences


class OnlineBenchmark(CLScenario):
    """A ``train_stream`` of batches, and a ``test_stream`` that is empty without labels.

    Attributes:
        data: The images behind it. ``data.train`` serves as a ``knn_bank``.
        validation: Any training images that were kept out of the stream.
        boundaries: With ``experiences``, how many batches have come when each of them ends.
    """

    train_stream: ImageStream
    test_stream: ImageStream

    def __init__(self, data: ImageData, arrivals: ImageSet, batch_size: int) -> None:
        self.data, self.classes, self.n_classes = data, data.classes, len(data.classes)
        self.validation: ImageSet | None = None
        self.boundaries: list[int] = []
        train = ImageStream("train", arrivals, batch_size, self)
        test = ImageStream("test", data.test or data.train[:0], None if data.test else 1, self)
        super().__init__([train, test])


def online_benchmark(
    data: Any,
    order: str = "seq",
    batch_size: int = 100,
    seed: int = 0,
    *,
    root: str | Path | None = None,
    image_size: int | None = None,
    per_class: int | None = None,
    holdout: int | None = None,
    test_size: int | None = None,
    class_order_seed: int | None = None,
    classes: Sequence[int] | None = None,
    unlabelled: bool = False,
    framing: Framing | str | None = None,
    experiences: int | None = None,
    validation: float | None = None,
) -> OnlineBenchmark:
    """Make a single-pass stream, for our strategies and Avalanche's.

    Args:
        data: A dataset name, a folder, a CSV file, a pair of train and test datasets, or an
            `ImageData`.
        order: ``iid``, ``seq``, ``seq-bl``, ``seq-im``, ``seq-cc`` or ``temporal``.
        batch_size: Images in each experience.
        seed: Shuffles the images.
        root: Where a named dataset lies.
        image_size: The side of the squares that images are scaled to.
        per_class: Use this many training images of each class.
        holdout: Test on about this many training images instead of the test set.
        test_size: Use this many test images.
        class_order_seed: Shuffles the classes or groups, which otherwise come in label order.
        classes: Stream only these classes, one at a time in this order.
        unlabelled: Stream every image in file order, and read no labels.
        framing: ``"whole"`` or ``"centre"``. By default a named dataset's or an encoder's own
            rule, or else the whole frame.
        experiences: Stream the classes in this many random groups, each shuffled within. The
            learner is not told where one ends.
        validation: Keep this share of the training images out of the stream.

    Examples:
        >>> benchmark = online_benchmark("synthetic", per_class=25, batch_size=100)
        >>> [len(experience.dataset) for experience in benchmark.train_stream]
        [100, 100, 50]
    """
    at_least(1, batch_size=batch_size)
    at_least(0, seed=seed, class_order_seed=class_order_seed)
    one_of("order", order, ORDERS)
    images = load_data(data, root, image_size, framing, unlabelled)
    images = images.select(holdout, per_class, test_size)
    if not isinstance(data, ImageData):
        tell(images.summary())
    held = None
    if validation is not None:
        images, held = images.split_validation(validation)
    if experiences is not None:
        if classes is not None:
            raise ValueError("classes come one at a time, so leave experiences out")
        grouping_seed = seed if class_order_seed is None else class_order_seed
        images = images.in_experiences(experiences, grouping_seed)
    streams_all = classes is None
    if classes is None:
        classes = class_order(images.n_groups, class_order_seed)
    else:
        images = images.by_class()
        if len(set(classes)) != len(classes) or not set(classes) <= set(range(len(images.classes))):
            raise ValueError(f"classes must be distinct labels below {len(images.classes)}")
    positions = torch.from_numpy(stream_order(images, order, seed, classes))
    arrivals = labelled = images.train[positions]
    if streams_all:
        arrivals = images.with_unlabelled(labelled, seed if order == "iid" else None)
    benchmark = OnlineBenchmark(images, arrivals, batch_size)
    benchmark.validation = held
    if experiences is not None:
        groups = torch.tensor(images.groups)[labelled.labels]
        sizes = groups.bincount(minlength=experiences)[list(classes)]
        ends = sizes.cumsum(0) * len(arrivals) // len(labelled)  # Unlabelled ones come evenly.
        benchmark.boundaries = [math.ceil(end / batch_size) for end in ends.tolist()]
    return benchmark
