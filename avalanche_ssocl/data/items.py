"""The image, label and task in a dataset's item, in whichever form the dataset gives them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.utils.data import Subset

IMAGE_KEYS = ("image", "img", "pixel_values", "x", "jpg", "png")
LABEL_KEYS = ("label", "labels", "fine_label", "target", "class", "cls", "y")


class Item(NamedTuple):
    """One item. What it does not have is ``None``."""

    x: Any
    y: Any = None
    task: Any = None


def first_key(mapping: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    """The first of ``keys`` that ``mapping`` has."""
    return next((key for key in keys if key in mapping), None)


def as_item(item: Any) -> Item:
    """From ``x``, ``(x,)``, ``(x, y)``, ``(x, y, ..., task)``, or a dictionary."""
    if isinstance(item, Mapping):
        image, label = first_key(item, IMAGE_KEYS), first_key(item, LABEL_KEYS)
        if image is None:
            raise ValueError(
                f"the items have the keys {', '.join(map(str, item))}: name the image 'image' and"
                " any label 'label', or give (image, label) tuples"
            )
        return Item(item[image], item[label] if label else None)
    if isinstance(item, list | tuple):
        return Item(*item[:2], *item[2:][-1:])
    return Item(item)


def label_value(label: Any) -> int | str | None:
    """A class number or name. ``None`` and negative numbers mean no label.

    >>> label_value(np.array([3])), label_value([0.0, 0.0, 1.0]), label_value(b"cat")
    (3, 2, 'cat')

    Raises:
        ValueError: For anything that names no single class.
    """
    if label is None or type(label) is str:
        return label
    if type(label) is not int:
        values = np.asarray(label.tolist() if isinstance(label, Tensor) else label).ravel().tolist()
        if len(values) > 1 and values.count(1) == 1 and values.count(0) == len(values) - 1:
            return int(values.index(1))
        value = values[0] if len(values) == 1 else None
        if isinstance(value, str | bytes):
            return value.decode() if isinstance(value, bytes) else value
        if not isinstance(value, int | float) or value % 1 != 0:
            raise ValueError(
                f"the label {' '.join(repr(label).split())[:60]} is not a whole number, a name or a"
                " one-hot vector: convert it, or pass unlabelled=True"
            )
        label = int(value)
    return label if label >= 0 else None


def class_names(dataset: Any) -> list[str]:
    """Each label's name, if the dataset lists distinct ones as torchvision or Hugging Face do."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(columns := getattr(dataset, "features", None), Mapping):
        listed = getattr(columns.get(first_key(columns, LABEL_KEYS)), "names", ())
    else:
        listed = getattr(dataset, "classes", ())
    names = [str(name) for name in listed] if isinstance(listed, Collection) else []
    return names if len(set(names)) == len(names) else []
