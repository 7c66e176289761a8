"""Matching the classes of a test set to those of a training set, by name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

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
