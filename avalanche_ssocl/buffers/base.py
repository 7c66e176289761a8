"""The store behind every eviction rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most
from avalanche_ssocl.runtime.device import send

Embed = Callable[[Tensor], Tensor]
"""Maps stored images to ``(n, dim)`` features, without gradients."""


def _no_features(images: Tensor) -> Tensor:
    raise ValueError("this eviction rule needs features: pass embed")


class Buffer(ABC):
    """Holds up to ``capacity`` items in preallocated columns. Subclasses fill in `victims`.

    `add` may overfill it by one batch, and `evict` brings it back to its capacity. Column 0 holds
    the images, on the device they came from.

    Attributes:
        seen: Items added so far.
    """

    uses_features = False
    """Whether `record` does anything."""
    backbone_features = False
    """Whether the rule wants the backbone's output for whole images, not the objective's."""

    def __init__(self, capacity: int) -> None:
        at_least(1, mem_size=capacity)
        at_most(LIMITS["mem_size"], mem_size=capacity)
        self.capacity = capacity
        self.seen = 0
        self.n_fields = 0
        self._size = 0
        self._columns: dict[str, Tensor] = {"id": torch.empty(0, dtype=torch.long)}

    @abstractmethod
    def victims(self, count: int, embed: Embed) -> Tensor:
        """The positions of ``count`` distinct items to remove."""

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, positions: Tensor | slice) -> list[Tensor]:
        """The fields of the items at ``positions``, as they were added."""
        columns = [self.column(str(field)) for field in range(self.n_fields)]
        if isinstance(positions, Tensor):
            return [column[send(positions, column.device)] for column in columns]
        return [column[positions] for column in columns]

    def column(self, name: str) -> Tensor:
        """A view of one column's filled rows."""
        return self._columns[name][: self._size]

    @property
    def images(self) -> Tensor:
        """The stored images."""
        return self.column("0")

    @property
    def ids(self) -> Tensor:
        """Each item's place in the order of arrival."""
        return self.column("id")

    def annotate(self, count: int) -> dict[str, Tensor]:
        """First values of a rule's own columns, for ``count`` new items."""
        return {}

    def record(self, positions: Tensor, features: Tensor) -> None:  # noqa: B027
        """Take note of features that a training pass produced. Most rules have no use for them."""

    def add(self, fields: Sequence[Tensor]) -> None:
        """Append a batch: its images, then any further fields."""
        count = len(fields[0])
        new = {str(index): field for index, field in enumerate(fields)}
        new |= {"id": torch.arange(self.seen, self.seen + count), **self.annotate(count)}
        for name, values in new.items():
            old = self._columns.get(name, values[:0])
            if old.shape[1:] != values.shape[1:]:
                raise ValueError(
                    f"the buffer holds items of shape {tuple(old.shape[1:])},"
                    f" but the new ones have {tuple(values.shape[1:])}"
                )
        for name, values in new.items():
            self._reserve(name, values, max(self.capacity, self._size) + count)
            self._columns[name][self._size : self._size + count] = values
        self.n_fields = len(fields)
        self._size += count
        self.seen += count

    def _reserve(self, name: str, like: Tensor, rows: int) -> None:
        old = self._columns.get(name, like[:0])
        if len(old) < rows or old.device != like.device:
            self._columns[name] = like.new_empty(rows, *like.shape[1:])
            self._columns[name][: min(len(old), self._size)] = old[: self._size]

    def evict(self, embed: Embed = _no_features, spare: int = 0) -> None:
        """Remove the excess, and leave room for ``spare`` more items.

        Survivors from the end fill the gaps, so positions change.
        """
        kept = self.capacity - spare
        if self._size <= kept:
            return
        gone = set(self.victims(self._size - kept, embed).tolist())
        gaps = sorted(place for place in gone if place < kept)
        if gaps:
            movers = [place for place in range(kept, self._size) if place not in gone]
            moves = torch.tensor([gaps, movers])
            for column in self._columns.values():
                to, origin = send(moves, column.device)
                column[to] = column[origin]
        self._size = kept

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the filled rows alone. `add` reserves the rest again."""
        filled = {name: self.column(name).clone() for name in self._columns}
        return vars(self) | {"_columns": filled}

    def state_dict(self) -> dict[str, Any]:
        """The filled rows and the counters."""
        columns = {name: self.column(name) for name in self._columns}
        return {"columns": columns, "seen": self.seen, "n_fields": self.n_fields}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`. Columns move to the training device with the next batch."""
        self._columns = {name: column.clone() for name, column in state["columns"].items()}
        self._size, self.seen = len(self._columns["id"]), state["seen"]
        self.n_fields = state["n_fields"]
