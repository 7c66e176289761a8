"""Eviction rules that need no features."""

import torch
from torch import Tensor

from avalanche_ssocl.buffers.base import Buffer, Embed


class FIFOBuffer(Buffer):
    """Keeps the newest items."""

    def victims(self, count: int, embed: Embed) -> Tensor:
        return self.ids.topk(count, largest=False).indices


class RandomBuffer(Buffer):
    """Removes items uniformly at random, so old ones fade exponentially."""

    def victims(self, count: int, embed: Embed) -> Tensor:
        return torch.randperm(len(self))[:count]


class ReservoirBuffer(Buffer):
    """Keeps a uniform sample of everything seen: the items with the highest random keys."""

    def annotate(self, count: int) -> dict[str, Tensor]:
        return {"key": torch.rand(count, dtype=torch.float64)}

    def victims(self, count: int, embed: Embed) -> Tensor:
        return torch.from_numpy(self.column("key").numpy().argpartition(count - 1)[:count])


class NoBuffer(Buffer):
    """Keeps nothing: each batch is gone once it has been learned from."""

    def __init__(self) -> None:
        super().__init__(1)
        self.capacity = 0

    def victims(self, count: int, embed: Embed) -> Tensor:
        return torch.arange(count)
