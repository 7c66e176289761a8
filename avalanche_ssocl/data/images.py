"""A lazy, sliceable set of images, read a batch at a time."""

import copy
import functools
import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from avalanche_ssocl.data.content import as_key
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.views.framing import WHOLE, Framing, fit

UNLABELLED = -1
_MOST_ROWS_PER_TASK = 25


def evenly_spread(length: int, count: int) -> list[int]:
    """Up to ``count`` places from the first of ``length`` to the last."""
    return torch.linspace(0, length - 1, min(count, length), dtype=torch.float64).long().tolist()


def pixel_key(image: np.ndarray) -> int:
    """A 64-bit hash of an image in memory."""
    return as_key(hashlib.sha256(image.tobytes()).digest())


class Batch(NamedTuple):
    """What was read. Unreadable images are left out, so it may be shorter than asked, or empty."""

    x: Tensor
    y: Tensor
    task: Tensor
    rows: Tensor
    """Where each image lies in its source."""


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches in order."""
    filled = [batch for batch in batches if len(batch.y)] or batches[:1]
    return filled[0] if len(filled) == 1 else Batch(*map(torch.cat, zip(*filled, strict=True)))


class Source(ABC):
    """Where images come from.

    Attributes:
        labels: A class number for each image, or `UNLABELLED`.
        classes: The name of each label, if they have names.
        size: The side of its images. ``None`` leaves it to the reader; see `serving`.
        framing: How they are made square. ``None`` leaves it to the reader.
        usual_size: The side when nobody chooses one.
        skipped: The images found unreadable so far, with the reason.
    """

    threaded = False
    """Whether reading is slow and may run in background threads."""
    tolerated_copies = 0.0
    """The share of its images that may also be training images, if it is a test set."""

    def __init__(
        self, labels: Tensor, size: int | None = None, framing: Framing | None = None
    ) -> None:
        self.labels, self.size, self.framing = labels, size, framing
        self.classes: list[str] = []
        self.usual_size: int | None = None
        self.skipped: dict[str, str] = {}

    @abstractmethod
    def read(self, rows: Tensor) -> Batch:
        """Load some images."""

    @abstractmethod
    def keys(self, rows: Tensor) -> Tensor:
        """A hash of each image's content, whatever size it is read at."""

    def signature(self, rows: Tensor) -> Tensor:
        """Numbers that change when these images do."""
        return self.keys(rows)

    @property
    def side(self) -> int | None:
        """The size in effect."""
        return self.size or self.usual_size

    @property
    def frame(self) -> Framing:
        """The framing in effect."""
        return self.framing or WHOLE

    def serving(self, raw: bool, size: int | None, framing: Framing | None) -> "Source":
        """A source of the same images for a network that wants ``size`` and ``framing``.

        A size or framing that the user gave this source stays. ``raw`` says whether the network
        does its own preprocessing.
        """
        served = copy.copy(self)
        served.size, served.framing = self.size or size, self.framing or framing
        return self if (served.side, served.frame) == (self.side, self.frame) else served

    def batch(self, images: Tensor, rows: Tensor) -> Batch:
        """Put the labels beside ``images``."""
        return Batch(images, self.labels[rows], torch.zeros_like(rows), rows)


class ArraySource(Source):
    """Images that are already in memory. With a ``size``, they are scaled as they are read."""

    def __init__(self, images: Tensor, labels: Tensor, size: int | None = None) -> None:
        super().__init__(labels, size)
        self.images = images

    def serving(self, raw: bool, size: int | None, framing: Framing | None) -> Source:
        """The reader gets the whole images, and scales them itself."""
        return self

    def keys(self, rows: Tensor) -> Tensor:
        images = self.images.cpu().numpy()
        return rows.new_tensor([pixel_key(images[row]) for row in rows.tolist()])

    def read(self, rows: Tensor) -> Batch:
        images = self.images[rows]
        return self.batch(fit(images, self.size) if self.size and len(rows) else images, rows)


def _cores() -> int:
    return os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Each process has its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(_cores(), "ssocl-decode")


def _from_all_ranks(own: Batch) -> Batch:
    """Every rank's share of a batch, joined."""
    if distributed.world_size() == 1:
        return own
    fields = [distributed.gather_rows(field) for field in own]
    return concatenate([Batch(*share) for share in zip(*fields, strict=True)])


class ImageSet:
    """Some rows of a source, in order. Indexing with a slice or a tensor gives another."""

    def __init__(self, source: Source, rows: Tensor | None = None) -> None:
        self.source = source
        self.rows = torch.arange(len(source.labels)) if rows is None else rows
        self._ahead: list[Future[Batch]] = []

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Tensor | slice) -> "ImageSet":
        return ImageSet(self.source, self.rows[which])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ahead": []}

    @property
    def labels(self) -> Tensor:
        """Each image's class."""
        return self.source.labels[self.rows]

    def keys(self) -> Tensor:
        """A hash of each image's content."""
        return self.source.keys(self.rows)

    def read(self) -> Batch:
        """Load all of it in this process."""
        return self.source.read(self.rows)

    def _own_rows(self) -> Tensor:
        return self.rows.tensor_split(distributed.world_size())[distributed.rank()]

    def prefetch(self) -> None:
        """Start decoding this rank's share in the background."""
        if self.source.threaded and not self._ahead:
            own = self._own_rows()
            tasks = own.split(max(1, min(_MOST_ROWS_PER_TASK, math.ceil(len(own) / _cores()))))
            self._ahead = [_pool(os.getpid()).submit(self.source.read, rows) for rows in tasks]

    def _read_own(self) -> Batch:
        ahead, self._ahead = self._ahead, []
        if ahead:
            return concatenate([future.result() for future in ahead])
        return self.source.read(self._own_rows())

    def batches(self, size: int, workers: int = 0) -> Iterator[Batch]:
        """Yield batches in order, while the next one decodes.

        Under torch.distributed every rank must call this: each decodes a share, and all receive
        the whole batch. ``workers`` adds processes, for sources that cannot use threads.
        """
        parts: Iterable[ImageSet] = (
            self if len(self) <= size else self[start : start + size]
            for start in range(0, len(self), size)
        )
        own: Iterable[Batch]
        if workers and not self.source.threaded and len(self) > size:
            # The shares are cut here, since a spawned worker does not know its rank.
            shares = [ImageSet(self.source, part._own_rows()) for part in parts]
            own = DataLoader(
                shares,  # type: ignore[arg-type]
                batch_size=None,
                num_workers=workers,
                collate_fn=ImageSet.read,  # type: ignore[arg-type]
                generator=torch.Generator(),
            )
        else:
            own = (part._read_own() for part in looking_ahead(parts))
        for batch in own:
            yield _from_all_ranks(batch)


T = TypeVar("T", bound=Any)


def looking_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield each item after calling ``prefetch`` on it and on the next."""
    waiting: list[T] = []
    for item in items:
        item.prefetch()
        yield from waiting
        waiting = [item]
    yield from waiting
