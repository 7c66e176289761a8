"""A dataset, with what the stream orders need to know about it."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.data.classes import listed
from avalanche_ssocl.data.copies import copy_keys
from avalanche_ssocl.data.files import FileSource
from avalanche_ssocl.data.holdout import Quotas, a_fifth, held_out, in_all
from avalanche_ssocl.data.images import UNLABELLED, ImageSet
from avalanche_ssocl.runtime.checks import at_least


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
        unlabelled: If only some training images have labels, the others. They share a source.
        groups: For each class, the group it is streamed in. By default each is its own.
        halved: The groups that ``seq-im`` halves. By default a seeded half of them.
        group_size: The most images streamed from one group.
        clips: The clip of each row of the training source. Clips are held out whole.
        shuffle_frames: Whether shuffled orders may take clips apart.
        independent: Whether the images are known to be unrelated stills, as in CIFAR. Any sample
            of them can then be held out.
        spare_test: Whether the test images were held out only because there were no others.
        unread: Pictures that were found and left out, with the reason.
        notes: What else the `summary` says.
    """

    name: str
    train: ImageSet
    test: ImageSet | None = None
    classes: list[str] = field(default_factory=list)
    groups: list[int] | None = None
    halved: list[int] | None = None
    group_size: int | None = None
    clips: Tensor | None = None
    shuffle_frames: bool = False
    independent: bool = False
    spare_test: bool = False
    unread: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unlabelled: ImageSet | None = None

    @classmethod
    def partly_labelled(
        cls, name: str, train: ImageSet, test: ImageSet | None, classes: list[str], **other: Any
    ) -> "ImageData":
        """The data of a training set in which some images may have no label."""
        known = train.labels != UNLABELLED
        if known.all():
            return cls(name, train, test, classes, **other)
        return cls(name, train[known], test, classes, unlabelled=train[~known], **other)

    def __post_init__(self) -> None:
        # Without folders to name them, classes called 0, 1, 2 have only their numbers.
        counted = self.classes == [str(label) for label in range(len(self.classes))]
        for images in (self.train, self.test):
            if images is not None and (isinstance(images.source, FileSource) or not counted):
                images.source.classes = self.classes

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
        in_test = self.test.source.skipped if self.test else {}
        return self.unread | self.train.source.skipped | in_test

    def summary(self) -> str:
        """What was found, and what was left out, in a few lines."""
        head = f"{self.name}: {len(self.train):,} unlabelled images"
        lines = list(self.notes)
        if self.classes:
            head = f"{self.name}: {len(self.train):,} training and {len(self.test or ()):,} test"
            head += f" images in {len(self.classes):,} classes ({listed(self.classes)})"
            if self.unlabelled:
                lines.append(f"also {len(self.unlabelled):,} training images without a label")
            tested = self.test.labels.unique() if self.test else torch.empty(0, dtype=torch.long)
            if unseen := tested[~torch.isin(tested, self.train.labels)].tolist():
                names = listed(self.classes[label] for label in unseen)
                lines.append(f"only in the test set, so always counted as errors: {names}")
        if skipped := self.skipped:
            path, reason = next(iter(skipped.items()))
            lines.append(f"skipped: {len(skipped):,} files, such as {path} ({reason})")
        return "\n  ".join([head, *lines])

    def digest(self) -> str:
        """A short hash of the images' content, classes and order. Names and places play no part."""
        grouping = (self.classes, self.groups, self.halved, self.group_size, self.independent)
        digest = hashlib.sha256(repr(grouping).encode())
        for images in (self.train, *filter(None, (self.test, self.unlabelled))):
            signature = images.source.signature(images.rows)
            digest.update(signature.numpy().tobytes() + images.labels.numpy().tobytes())
        return digest.hexdigest()[:12]

    def _noting(self, note: str) -> "ImageData":
        return replace(self, notes=(*self.notes, note))

    def _split_off(self, quotas: Quotas) -> "ImageData":
        """Make the test set from the end of each class; see `held_out`."""
        train = self.train
        clips = train.rows if self.clips is None else self.clips[train.rows]
        (keys,) = copy_keys(train)
        held = torch.from_numpy(held_out(train.labels.numpy(), clips.numpy(), keys.numpy(), quotas))
        if not held.any():
            raise ValueError(
                f"{self.name} has too few different images to hold any out"
                f" ({len(keys.unique()):,} among {len(keys):,} files): add more, or a test split"
            )
        count = len(clips[held].unique())
        kind = f"{count:,} clips" if count < held.sum() else "the last images of each class"
        split = replace(self, train=train[~held], test=train[held])
        return split._noting(f"held out for testing: {kind}")

    def hold_out(self, count: int) -> "ImageData":
        """Test on about ``count`` training images, which leave the training set."""
        self.require_labels("holdout")
        if not 0 < count < len(self.train):
            raise ValueError(f"holdout must lie between 1 and {len(self.train) - 1}, got {count}")
        if not self.independent:
            return self._split_off(in_all(count))
        held = balanced_sample(self.train, count)
        return replace(self, train=self.train[~torch.isin(self.train.rows, held.rows)], test=held)

    def with_fair_test(self) -> "ImageData":
        """Hold out a fifth if there is no test set. Otherwise drop its copies of training files."""
        if not self.classes:
            return self
        if self.test is None and self.independent:
            return self.hold_out(len(self.train) // 5) if len(self.train) >= 5 else self
        if self.test is None:
            if not a_fifth(self.train.labels.bincount().numpy()).any():
                return self._noting("too few images to hold any out for testing")
            return self._split_off(a_fifth)
        copies = torch.isin(*copy_keys(self.test, self.train))
        if copies.all():
            raise ValueError(
                f"every test image of {self.name} is a copy of a training image: give other test"
                " images, or remove the test split to hold out a fifth"
            )
        if not copies.any():
            return self
        note = f"left out of the test set: {int(copies.sum()):,} copies of training images"
        return replace(self, test=self.test[~copies])._noting(note)

    def with_unlabelled(self, labelled: ImageSet, seed: int | None = None) -> ImageSet:
        """``labelled``, spread evenly among the `unlabelled` images, which a ``seed`` shuffles.

        Those that are copies of a test image, or in its clip, are left out.
        """
        others = self.unlabelled
        if others and self.test:
            tested = torch.isin(*copy_keys(others, self.test))
            if self.clips is not None and self.test.source is others.source:
                tested |= torch.isin(self.clips[others.rows], self.clips[self.test.rows])
            others = others[~tested]
        if not others:
            return labelled
        if seed is not None:
            others = others[fixed_shuffle(len(others), seed)]
        times = [
            (torch.arange(len(part)).double() + 0.5) / len(part) for part in (labelled, others)
        ]
        rows = torch.cat([labelled.rows, others.rows])
        return ImageSet(labelled.source, rows[torch.cat(times).argsort(stable=True)])

    def limit(self, per_class: int | None = None, test_size: int | None = None) -> "ImageData":
        """Keep a fixed sample of ``per_class`` training images a class, and of the test set."""
        at_least(1, per_class=per_class, test_size=test_size)
        train = self.train
        if per_class is not None:
            shuffled = fixed_shuffle(len(train), 2)
            train = train[shuffled[first_of_each(train.labels[shuffled], per_class)].sort().values]
        return replace(self, train=train, test=self.test and balanced_sample(self.test, test_size))

    def select(
        self, holdout: int | None, per_class: int | None, test_size: int | None = None
    ) -> "ImageData":
        """`hold_out`, if that is asked for, and then `limit`."""
        as_asked = (holdout, per_class, test_size) != (None, None, None)
        data = replace(self, spare_test=False) if as_asked else self
        return (data if holdout is None else data.hold_out(holdout)).limit(per_class, test_size)

    def only(self, classes: list[int]) -> "ImageData":
        """Keep the images of some classes, under the same labels."""

        def kept(images: ImageSet) -> ImageSet:
            return images[torch.isin(images.labels, torch.tensor(classes, dtype=torch.long))]

        return replace(self, train=kept(self.train), test=self.test and kept(self.test))

    def in_experiences(self, count: int, seed: int) -> "ImageData":
        """Stream the classes in ``count`` random groups, as near equal in number as they can be."""
        self.require_labels("experiences")
        if not 1 <= count <= len(self.classes):
            raise ValueError(
                f"experiences must lie between 1 and {self.name}'s {len(self.classes)} classes,"
                f" got {count}"
            )
        places = np.random.default_rng(seed).permutation(len(self.classes))
        groups = (places * count // len(self.classes)).tolist()
        return replace(self, groups=groups, halved=None, group_size=None)

    def split_validation(self, share: float) -> tuple["ImageData", ImageSet]:
        """This data without that share of its training images, and those images."""
        if not 0 < share < 1:
            raise ValueError(f"validation must be a share between 0 and 1, got {share}")
        self.require_labels("validation")
        split = self.hold_out(max(1, round(share * len(self.train))))
        assert split.test is not None
        return replace(self, train=split.train), split.test

    def by_class(self) -> "ImageData":
        """Stream class by class, ignoring superclasses and other groups."""
        return replace(self, groups=None, halved=None, group_size=None) if self.groups else self

    def require_labels(self, purpose: str) -> None:
        """Refuse data without labels."""
        if not self.classes:
            why = next((f" ({note})" for note in self.notes if note.startswith("no labels")), "")
            raise ValueError(
                f"{purpose} needs labels, and {self.name} has none{why}: use class folders or a"
                " CSV file"
            )
