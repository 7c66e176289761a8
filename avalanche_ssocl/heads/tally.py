"""Counting right answers, class by class."""

from collections.abc import Container
from dataclasses import dataclass

import torch
from torch import Tensor

from avalanche_ssocl.heads.tasks import class_keys


@dataclass
class Hits:
    """One class's test images, and how many were right at the first guess and within five."""

    images: int = 0
    top1: int = 0
    top5: int = 0


class ClassTally:
    """`Hits` for each class, by its key; see `heads.tasks`."""

    def __init__(self) -> None:
        self.rows: dict[int, Hits] = {}

    @property
    def images(self) -> int:
        """How many images have been counted."""
        return sum(row.images for row in self.rows.values())

    def add(self, scores: Tensor, labels: Tensor, tasks: Tensor | None = None) -> None:
        """Count a batch. A score of minus infinity, which means no vote at all, is no top-5 hit."""
        values, ranked = scores.sort(dim=1, descending=True, stable=True)
        hits = ranked[:, :5] == labels[:, None]
        voted = values[:, :5] > -torch.inf
        keys = class_keys(labels, tasks).tolist()
        counts = zip(keys, hits[:, 0].tolist(), (hits & voted).any(dim=1).tolist(), strict=True)
        for key, first, in_five in counts:
            row = self.rows.setdefault(key, Hits())
            row.images += 1
            row.top1 += first
            row.top5 += first or in_five

    def accuracy(self, top5: bool = False, classes: Container[int] | None = None) -> float:
        """The share of hits among the images of ``classes``, by default all."""
        rows = [row for label, row in self.rows.items() if classes is None or label in classes]
        right = sum(row.top5 if top5 else row.top1 for row in rows)
        return right / max(1, sum(row.images for row in rows))
