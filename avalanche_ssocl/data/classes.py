"""Matching the classes of different sources by name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

_SHOWN = 6
_ALIKE = 0.8
"""difflib's score from which two names are taken for one that was misspelt."""


def fold(name: str) -> str:
    """A name without what people vary by accident: case, separators and leading zeros.

    >>> fold(" Tree_Frog") == fold("tree frog"), fold("007") == fold("7.0")
    (True, True)
    """
    name = unicodedata.normalize("NFC", name).casefold().strip()
    if number := re.fullmatch(r"(\d+)(\.0*)?", name):
        return str(int(number[1]))
    return re.sub(r"(?<=.)[\s_-]+(?=.)", " ", name)


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(names[:_SHOWN]) + (", ..." if len(names) > _SHOWN else "")


def training_names(train: Collection[str], test: Iterable[str]) -> dict[str, str]:
    """For each test class, the training class that it means, or itself if there is none."""
    known, by_fold = set(train), defaultdict(list)
    for name in known:
        by_fold[fold(name)].append(name)
    return {
        name: by_fold[fold(name)][0]
        if name not in known and len(by_fold[fold(name)]) == 1
        else name
        for name in test
    }


def check_test_classes(train: Collection[str], test: Collection[str]) -> None:
    """Refuse a test set whose classes are named otherwise than in training."""
    known, tested = set(train), set(test)
    strangers = [name for name in test if name not in known]
    if tested and not known & tested:
        raise ValueError(
            f"no test class ({listed(test)}) is a training class ({listed(train)}):"
            " give each class one name in both"
        )
    untested = {fold(name): name for name in train if name not in tested}
    for name in strangers:
        for near in difflib.get_close_matches(fold(name), untested, cutoff=_ALIKE):
            # Numbered classes, such as obj10 and obj11, are alike without being misspelt.
            if re.findall(r"\d+", near) == re.findall(r"\d+", fold(name)):
                raise ValueError(
                    f"the test class {name!r} has no training images, and the training class"
                    f" {untested[near]!r} has no test images: if they are one, give it one name"
                )


class ClassNumbers:
    """One number for each class name, over all of the sources that a learner meets.

    The first source keeps its own numbers, and a new name gets the next one.

    >>> numbers = ClassNumbers()
    >>> numbers.translate(torch.tensor([0, 1]), ["cat", "dog"])
    tensor([0, 1])
    >>> numbers.translate(torch.tensor([0, 1]), ["ant", "Cat"])
    tensor([2, 0])
    """

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = list(names)

    def meet(self, names: Sequence[str]) -> list[int]:
        """The number of each of a source's classes."""
        meant = training_names(self.names, names).values()
        number_of = {name: number for number, name in enumerate(self.names)}
        numbers = [number_of.setdefault(name, len(number_of)) for name in meant]
        self.names = list(number_of)
        return numbers

    def translate(self, labels: Tensor, names: Sequence[str]) -> Tensor:
        """``labels`` of a source whose classes have these ``names``, in our numbers."""
        if list(names) == self.names[: len(names)]:
            return labels
        table = torch.tensor(self.meet(names))
        named = (labels >= 0) & (labels < len(names))
        return torch.where(named, table[labels * named], labels)

    def from_values(self, labels: Tensor) -> Tensor:
        """A whole source's labels, renumbered if they can only be names, such as 77 and 5000."""
        present, places = labels.unique(return_inverse=True)
        names = [str(label) for label in present.tolist()]
        if present.max() < len(self.names) or not set(names) <= set(self.names):
            return labels
        return torch.tensor(self.meet(names))[places]
