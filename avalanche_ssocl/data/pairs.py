"""A pair of train and test datasets as `ImageData`, with one numbering of their classes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.data.adapters import DatasetSource
from avalanche_ssocl.data.classes import check_test_classes, training_names
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.images import UNLABELLED, ImageSet
from avalanche_ssocl.data.items import label_value
from avalanche_ssocl.runtime.names import natural
from avalanche_ssocl.views.framing import Framing
from avalanche_ssocl.views.pixels import image_tensor

_KEPT_NUMBERS = 1000
"""Labels below this, or below twice the number of classes, keep their values."""

Labels = list[int | str | None]


def _in_own_names(source: DatasetSource, labels: Labels) -> Labels:
    """Numbers as the dataset's names for them, where it has a different name for each."""
    names = source.classes
    if not all(isinstance(label, int) and label < len(names) for label in set(labels)):
        return labels
    return [names[label] for label in labels]  # type: ignore[index]


def _refuse_tasks(source: DatasetSource) -> None:
    """One stream has one set of classes, so tasks that share class numbers cannot be in it."""
    items = [item for item in source.sample() if isinstance(item.task, int | Tensor)]
    pairs = {(label_value(item.y), str(item.task)) for item in items}
    tasks = {task for _, task in pairs}
    counts_items = len(tasks) == len(items)
    if not counts_items and len({label for label, _ in pairs}) < len(pairs):
        raise ValueError(
            "the items are (x, y, task), and several tasks use the same labels: give each class"
            " its own label, leave the task out, or use an Avalanche benchmark with task labels"
        )


def _numbering(
    sources: list[DatasetSource], labels: list[Labels]
) -> tuple[list[str], list[Labels]]:
    """The classes in label order, and each image's class by name."""
    named = [_in_own_names(source, own) for source, own in zip(sources, labels, strict=True)]
    if all(isinstance(part[0], str) for part in named):
        in_train = sorted({str(name) for name in named[0]}, key=natural)
        return (in_train if named[0] is labels[0] else sources[0].classes), named
    if any(isinstance(label, str) for part in labels for label in set(part)):
        raise ValueError("some labels are names and others are numbers: use one kind")
    numbers = sorted({int(label or 0) for part in labels for label in set(part)})
    if numbers[-1] < max(_KEPT_NUMBERS, 2 * len(numbers)):
        numbers = list(range(numbers[-1] + 1))
    names = sources[0].classes
    if not len(set(names)) == len(numbers) == numbers[-1] + 1:
        names = [str(number) for number in numbers]
    name_of: dict[Any, str] = dict(zip(numbers, names, strict=True))
    return names, [[name_of[label] for label in part] for part in labels]


def _number_classes(sources: list[DatasetSource], labels: list[Labels]) -> list[str]:
    """Fill in each source's labels, and return the classes."""
    known: list[Labels] = [[label for label in part if label is not None] for part in labels]
    classes, named = _numbering(sources, known)
    parts = [[str(name) for name in part] for part in named]
    if len(parts) > 1:
        meant = training_names(classes, dict.fromkeys(parts[1]))
        parts[1] = [meant[name] for name in parts[1]]
        check_test_classes(dict.fromkeys(parts[0]), dict.fromkeys(parts[1]))
        classes = list(dict.fromkeys([*classes, *meant.values()]))
    label_of = {name: label for label, name in enumerate(classes)}
    for source, own, names in zip(sources, labels, parts, strict=True):
        has_label = torch.tensor([label is not None for label in own])
        source.labels = torch.full((len(own),), UNLABELLED)
        source.labels[has_label] = torch.tensor([label_of[name] for name in names])
    return classes


def load_pair(
    train: Any, test: Any, size: int | None, framing: Framing | None, unlabelled: bool
) -> ImageData:
    """Open two datasets. ``test`` may be ``None``."""
    if not len(train):
        raise ValueError("the training set is empty")
    parts = [train] if test is None or not len(test) or unlabelled else [train, test]
    sources = [DatasetSource(part, size=size, framing=framing) for part in parts]
    first = sources[0].items([0])[0].x
    is_image = getattr(first, "ndim", 2) > 1
    for source in sources:
        source.usual_size = min(image_tensor(first).shape[1:]) if is_image else None
        source.transformed = size is None and (isinstance(first, Tensor) or not is_image)
        source.numbered = True
    images = [ImageSet(source) for source in sources]
    if unlabelled:
        return ImageData("dataset", images[0])

    labels = [[label_value(label) for label in source.own_labels()] for source in sources]
    if set(labels[0]) == {None}:
        if isinstance(item := train[0], Mapping) and len(item) > 1:
            raise ValueError(
                f"the items have the keys {', '.join(map(str, item))}, and no labels: name the"
                " label 'label', or pass unlabelled=True"
            )
        return ImageData("dataset", images[0], notes=("no labels: the items have none",))
    if len(labels) > 1 and None in labels[1]:
        raise ValueError(
            f"test image {labels[1].index(None)} has no label, which only a training image may lack"
        )
    _refuse_tasks(sources[0])
    classes = _number_classes(sources, labels)
    test_images = images[1] if len(images) > 1 else None
    return ImageData.partly_labelled("dataset", images[0], test_images, classes)
