"""What the online classifiers share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.heads.tasks import in_task, label_of, share_labels
from avalanche_ssocl.runtime.files import Stateful
from avalanche_ssocl.runtime.tensors import all_finite

Batches = Callable[[], Iterable[tuple[Tensor, Tensor]]]
"""Starts a pass over ``(features, labels)`` batches."""


def with_rows(tensor: Tensor, rows: int) -> Tensor:
    """``tensor`` padded with zeros to ``rows`` rows."""
    return torch.cat([tensor.detach(), tensor.new_zeros(rows - len(tensor), *tensor.shape[1:])])


class OnlineHead(ABC):
    """A classifier that learns one sample at a time in effect, whatever the batch size.

    Each class gets a row when it first appears, so an unseen class cannot win. The labels that
    it learns from may be the keys of `heads.tasks`.
    """

    feature_axes = 1
    unit_features = False
    """Whether its `layers` take the features scaled to length one."""
    on_host = True
    """Whether it learns on the CPU, where small steps are quicker than a GPU's launches."""
    saved: tuple[str, ...] = ()
    """The attributes that `state_dict` holds."""

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.shape: tuple[int, ...] | None = None

    @abstractmethod
    def learn(self, features: Tensor, labels: Tensor) -> None:
        """Learn from a batch, in order."""

    @abstractmethod
    def row_scores(self, features: Tensor) -> Tensor:
        """``(batch, classes seen)`` logits, in order of appearance."""

    def fit_base(self, batches: Batches) -> None:  # noqa: B027
        """Initialise from the base classes, offline."""

    def layers(self) -> list[tuple[Tensor, Tensor]] | None:
        """What it has learned as linear layers with ReLU between, if it can be put so.

        Each is an ``(outputs, inputs)`` weight and a bias, and the last gives `row_scores`. A run
        can save a `Classifier` only of a head that has them.
        """
        return None

    def stored_counts(self) -> list[int] | None:
        """How many samples of each row's class it keeps for replay, if it keeps any."""
        return None

    def row_of(self, label: int) -> int:
        """The row of a class, which is added if it is new."""
        return self.rows.setdefault(label, len(self.rows))

    def check(self, features: Tensor, labels: Tensor | None = None) -> None:
        """Refuse a batch that would corrupt the state, before anything changes."""
        shape = tuple(features.shape[1:])
        if len(shape) != self.feature_axes or shape != (self.shape or shape):
            expected = self.shape or f"{self.feature_axes} axes"
            raise ValueError(f"expected each sample's features to have {expected}, got {shape}")
        if not all_finite([features]):
            raise ValueError("the features contain NaN or infinite values")
        if labels is not None:
            if min(labels.tolist()) < 0:
                raise ValueError("this learner needs a label of 0 or more for every sample")
            self.shape = shape

    def scores(self, features: Tensor, n_classes: int = 0, tasks: Tensor | None = None) -> Tensor:
        """Logits by label, at least ``n_classes`` wide. Unseen classes get minus infinity."""
        self.check(features)
        keys = torch.tensor(list(self.rows), dtype=torch.long)
        labels = label_of(keys)
        width = max(n_classes, max(labels.tolist(), default=0) + 1)
        scores = features.new_full((len(features), width), -torch.inf)
        if not self.rows:
            return scores
        by_row = self.row_scores(features).to(scores.dtype).to(scores.device)
        if tasks is not None and share_labels(keys):
            allowed = torch.stack([in_task(keys, task) for task in tasks.tolist()])
            by_row = by_row.masked_fill(~allowed.to(scores.device), -torch.inf)
        columns = labels.to(scores.device).expand_as(by_row)
        return scores.scatter_reduce_(1, columns, by_row, "amax")

    def state_dict(self) -> dict[str, Any]:
        """Everything learned so far."""
        parts = {name: getattr(self, name) for name in ("rows", "shape", *self.saved)}
        return {k: v.state_dict() if isinstance(v, Stateful) else v for k, v in parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        for name, value in state.items():
            part = getattr(self, name)
            if isinstance(part, Stateful):
                part.load_state_dict(value)
            else:
                setattr(self, name, copy.deepcopy(value))
