"""The large labelled store of online softmax and REMIND."""

import json
from array import array
from typing import Any

import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most


class ClassBalancedStore:
    """Rows in host memory. When full, it drops a random row of the largest class.

    Adding and drawing take constant time. Memory is reserved at once but used only as it fills.
    Classes are numbered from 0 in order of appearance, and the earliest loses a tie.

    Attributes:
        rng: The source of its draws. Learners share it, so that their results do not depend on
            how samples are batched.
    """

    def __init__(self, capacity: int, seed: int) -> None:
        at_least(1, mem_size=capacity)
        at_most(LIMITS["mem_size"], mem_size=capacity)
        self.capacity, self.size = capacity, 0
        self.rng = np.random.default_rng(seed)
        self.rows = np.empty(0)
        self.classes = np.empty(capacity, dtype=np.int32)
        self.counts = np.zeros(0, dtype=np.int64)
        self._slots: list[array[int]] = []

    def __len__(self) -> int:
        return self.size

    def add(self, row: np.ndarray, class_: int) -> None:
        """Store one row."""
        if not self.size:
            try:
                self.rows = np.empty((self.capacity, *row.shape), dtype=row.dtype)
            except MemoryError:
                need = f"{self.capacity * row.nbytes / 1e9:.1f} GB"
                raise MemoryError(f"the replay store needs {need}: lower mem_size") from None
        while class_ >= len(self._slots):
            self._slots.append(array("i"))
            self.counts = np.append(self.counts, 0)
        self.counts[class_] += 1
        self._slots[class_].append(slot := self.size)
        if self.size < self.capacity:
            self.size += 1
        else:
            largest = int(self.counts.argmax())
            slots = self._slots[largest]
            victim = int(self.rng.integers(len(slots)))
            slot = slots[victim]
            self._slots[class_][-1] = slot
            slots[victim] = slots[-1]
            slots.pop()
            self.counts[largest] -= 1
        if slot < self.capacity:  # Otherwise the new row was itself the one dropped.
            self.rows[slot], self.classes[slot] = row, class_

    def draw(self, count: int) -> np.ndarray:
        """The slots of up to ``count`` distinct rows, drawn uniformly."""
        return self.rng.choice(self.size, min(count, self.size), replace=False)

    def state_dict(self) -> dict[str, Any]:
        """The filled rows, each class's slots and the random state."""
        slots: list[Tensor] = [torch.from_numpy(np.array(s, dtype=np.int32)) for s in self._slots]
        rng = json.dumps(self.rng.bit_generator.state)
        return {"rows": torch.from_numpy(self.rows[: self.size]), "slots": slots, "rng": rng}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        rows = state["rows"].numpy()
        self.size = len(rows)
        self.rows = np.empty((self.capacity, *rows.shape[1:]), dtype=rows.dtype)
        self.rows[: self.size] = rows
        self._slots = [array("i", slots.tolist()) for slots in state["slots"]]
        self.counts = np.array([len(slots) for slots in self._slots], dtype=np.int64)
        for class_, slots in enumerate(state["slots"]):
            self.classes[slots.numpy()] = class_
        self.rng.bit_generator.state = json.loads(state["rng"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy only the filled rows."""
        return type(self), (self.capacity, 0), self.state_dict()

    __setstate__ = load_state_dict
