"""A dataset, with what the stream orders need to know about it."""

import hashlib
import os
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.streams.images import ImageSet


def fixed_shuffle(count: int, purpose: int) -> Tensor:
    """A permutation that is the same in every run, so that all seeds share their subsets."""
    return torch.from_numpy(np.random.default_rng(purpose).permutation(count))


def first_of_each(labels: Tensor, count: int) -> Tensor:
    """A mask of the first ``count`` items with each label."""
    order = labels.argsort(stable=True)
    ordered = labels[order]
    place = torch.empty_like(order)
    place[order] = torch.arange(len(order)) - torch.searchsorted(ordered, ordered)
    return place < count


def balanced_places(labels: Tensor, count: int) -> Tensor:
    """A fixed sample of up to ``count`` places, in which classes keep their shares."""
    count, shuffled = min(count, len(labels)), fixed_shuffle(len(labels), 1)
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    return by_class[torch.arange(count) * len(labels) // count].sort().values


def balanced_sample(images: ImageSet, count: int | None) -> ImageSet:
    """``count`` images chosen by `balanced_places`, or all of them."""
    return images if count is None else images[balanced_places(images.labels, count)]


@dataclass(frozen=True)
class ImageData:
    """Training images, and test images where there are labels.

    Attributes:
        classes: The name of each label. Empty without labels.
        groups: For each class, the group it is streamed in. By default each is its own.
        halved: The groups that ``seq-im`` halves. By default a seeded half of them.
        group_size: The most images streamed from one group.
        clips: For video data, the clip of each row of the training source.
    """

    name: str
    train: ImageSet
    test: ImageSet | None = None
    classes: list[str] = field(default_factory=list)
    groups: list[int] | None = None
    halved: list[int] | None = None
    group_size: int | None = None
    clips: Tensor | None = None

    @property
    def n_groups(self) -> int:
        """How many groups take turns in the stream."""
        return max(self.groups) + 1 if self.groups else len(self.classes)

    @property
    def image_size(self) -> int:
        """The side of every image, in pixels."""
        for start in range(len(self.train)):
            if len((batch := self.train[start : start + 1].read()).y):
                return batch.x.shape[-1]
        raise ValueError(f"{self.name} has no readable training image")

    @property
    def skipped(self) -> dict[str, str]:
        """The files found unreadable so far, with the reason."""
        return self.train.source.skipped | (self.test.source.skipped if self.test else {})

    def digest(self) -> str:
        """A short hash of the file names and labels, which shows when a dataset has changed."""
        digest = hashlib.sha256()
        for images in (self.train, *([self.test] if self.test else [])):
            digest.update(images.rows.numpy().tobytes() + images.labels.numpy().tobytes())
            for path in getattr(images.source, "paths", ()):
                digest.update(os.fsencode(os.path.basename(path)))
        return digest.hexdigest()[:12]

    def hold_out(self, count: int) -> "ImageData":
        """Test on a fixed sample of ``count`` training images, which leave the training set."""
        if not 0 < count < len(self.train):
            raise ValueError(f"holdout must lie between 1 and {len(self.train) - 1}, got {count}")
        held = balanced_sample(self.train, count)
        return replace(self, train=self.train[~torch.isin(self.train.rows, held.rows)], test=held)

    def limit(self, per_class: int | None = None, test_size: int | None = None) -> "ImageData":
        """Keep a fixed sample of ``per_class`` training images a class, and of the test set."""
        at_least(1, per_class=per_class, test_size=test_size)
        train = self.train
        if per_class is not None:
            shuffled = fixed_shuffle(len(train), 2)
            train = train[shuffled[first_of_each(train.labels[shuffled], per_class)].sort().values]
        return replace(self, train=train, test=self.test and balanced_sample(self.test, test_size))

    def only(self, classes: list[int]) -> "ImageData":
        """Keep the images of some classes, under the same labels."""

        def kept(images: ImageSet) -> ImageSet:
            return images[torch.isin(images.labels, torch.tensor(classes, dtype=torch.long))]

        return replace(self, train=kept(self.train), test=self.test and kept(self.test))

    def by_class(self) -> "ImageData":
        """Stream class by class, ignoring superclasses and other groups."""
        return replace(self, groups=None, halved=None, group_size=None) if self.groups else self

    def require_labels(self, purpose: str) -> None:
        """Refuse data without labels."""
        if not self.classes:
            raise ValueError(f"{purpose} needs labels, and {self.name} has no class folders")
