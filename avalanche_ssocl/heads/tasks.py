"""Keeping classes apart when tasks reuse label numbers, as when each counts from 0.

A class is known by one number, its *key*, which packs the task and the label. In task 0 the key is
the label. While no two tasks share a label, tasks play no part in a prediction. Once they do, an
image is scored among the classes of its own task.
"""

import torch
from torch import Tensor

MOST_CLASSES = 100_000
"""Scores have a column for every label up to the largest, so a label must be below this."""


def class_keys(labels: Tensor, tasks: Tensor | None = None) -> Tensor:
    """The key of each image's class. A missing label stays negative."""
    if len(labels) and labels.max() >= MOST_CLASSES:
        raise ValueError(
            f"labels must be below {MOST_CLASSES:,}, got {int(labels.max()):,}: number the classes"
            " from 0, or let online_benchmark((train, test)) do it"
        )
    return (
        labels if tasks is None else torch.where(labels < 0, labels, labels + tasks * MOST_CLASSES)
    )


def label_of(keys: Tensor) -> Tensor:
    """The labels in some keys."""
    return keys % MOST_CLASSES


def task_of(keys: Tensor) -> Tensor:
    """The tasks in some keys."""
    return keys // MOST_CLASSES


def share_labels(keys: Tensor) -> bool:
    """Whether two tasks among ``keys`` have a label in common."""
    return len(keys.unique()) > len(label_of(keys).unique())


def in_task(keys: Tensor, task: int) -> Tensor:
    """A mask of the keys of ``task``, or of all keys if that task has not come yet."""
    own = task_of(keys) == task
    return own if own.any() else ~own
