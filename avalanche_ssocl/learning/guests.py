"""Training our heads with a user's optimiser, without leaving them in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


class Guests:
    """Parameters that join an optimiser's group with the highest rate, for one block at a time.

    They follow that group's schedule, which a group of their own would not.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, named: dict[str, nn.Parameter]) -> None:
        rates = [group["lr"] for group in optimizer.param_groups]
        self.optimizer = optimizer
        self.named = named
        self._group = rates.index(max(rates))
        self._states: dict[torch.Tensor, Any] = {}
        self._inside = False

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Within the block, the optimiser steps, saves and loads the guests too."""
        if self._inside or not self.named:
            yield
            return
        group = self.optimizer.param_groups[self._group]
        added: dict[str, list[Any]] = {
            "params": list(self.named.values()),
            "param_names": list(self.named),
        }
        own = {key: group[key] for key in added if key in group}
        group.update({key: [*own[key], *added[key]] for key in own})
        self.optimizer.state.update(self._states)
        self._inside = True
        try:
            yield
        finally:
            self._inside = False
            self.optimizer.param_groups[self._group].update(own)  # Loading replaces the groups.
            states = self.optimizer.state
            self._states = {p: states.pop(p) for p in self.named.values() if p in states}
