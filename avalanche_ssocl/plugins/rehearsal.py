"""K updates for every stream batch, drawn from a buffer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

from avalanche_ssocl.buffers import Buffer, Embed
from avalanche_ssocl.models import Features
from avalanche_ssocl.plugins.storage import StoragePolicy
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most, one_of

MODES = ("buffer-only", "stream+replay")


class RehearsalPlugin(SupervisedPlugin):
    """Turns each stream batch into ``rehearsals`` minibatches, on any Avalanche SGD strategy.

    Args:
        storage_policy: A storage policy of ours, a `Buffer`, or a buffer's name.
        rehearsals: K, the updates for each stream batch. A fraction is spread evenly: at 0.5,
            every other batch is only stored.
        mem_size: The capacity, when the buffer is given by name.
        batch_size: Images drawn from the buffer for an update. By default ``train_mb_size``.
        mode: ``"buffer-only"`` stores the batch, evicts, then draws from the whole buffer.
            ``"stream+replay"`` joins the batch to a draw of older items, and evicts afterwards.
        fresh: In ``"stream+replay"``, the stream images in an update. They take turns. By default
            all of them, every time.

    Attributes:
        n_stream: How many stream images the current minibatches start with.
        batches: Stream batches so far.
    """

    def __init__(
        self,
        storage_policy: StoragePolicy | Buffer | str = "cosine",
        rehearsals: float = 3,
        mem_size: int = 1024,
        batch_size: int | None = None,
        mode: str = "buffer-only",
        fresh: int | None = None,
    ) -> None:
        super().__init__()
        at_least(0.01, rehearsals=rehearsals)
        at_most(LIMITS["rehearsals"], rehearsals=rehearsals)
        at_least(1, batch_size=batch_size, fresh=fresh)
        if isinstance(storage_policy, Buffer | str):
            storage_policy = StoragePolicy(storage_policy, mem_size)
        if not isinstance(storage_policy, StoragePolicy):
            raise ValueError(
                "storage_policy must be CosineDiversityBuffer, StoragePolicy, a Buffer or a name"
            )
        self.storage_policy, self.rehearsals = storage_policy, rehearsals
        self.batch_size, self.mode, self.fresh = batch_size, one_of("mode", mode, MODES), fresh
        self.n_stream = self.batches = 0
        self._drawn = torch.empty(0, dtype=torch.long)
        self._features: Features | None = None
        self._tapped: list[Tensor] = []
        self._tap: Any = None

    @property
    def store(self) -> Buffer:
        """The buffer."""
        return self.storage_policy.store

    def updates_for(self, batches: int) -> int:
        """How many updates the next so many stream batches get."""
        start, end = (round(n * self.rehearsals, 6) for n in (self.batches, self.batches + batches))
        return math.ceil(end) - math.ceil(start)

    def rehearse(
        self, batch: Sequence[Tensor], batch_size: int, embed: Embed
    ) -> Iterator[list[Tensor]]:
        """Store ``batch``, yield its minibatches, and evict."""
        store, count, older = self.store, len(batch[0]), len(self.store)
        store.add(batch)
        if self.mode == "buffer-only":
            store.evict(embed)
            older, self.n_stream = len(store), 0
        else:
            self.n_stream = min(self.fresh or count, count)
        arrivals = torch.randperm(count) if 0 < self.n_stream < count else torch.arange(count)
        for turn in range(self.updates_for(1)):
            self._drawn = torch.randperm(older)[: self.batch_size or batch_size]
            if self.n_stream:
                turns = torch.arange(turn * self.n_stream, (turn + 1) * self.n_stream) % count
                self._drawn = torch.cat([older + arrivals[turns], self._drawn])
            yield store[self._drawn]
        store.evict(embed)
        self.batches += 1

    def record(self, features: Tensor) -> None:
        """Give the buffer the features of the current minibatch."""
        self.store.record(self._drawn, features)

    # The hooks below serve Avalanche's own strategies. Ours call the two methods above.

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        """Put the rehearsals in place of the strategy's data loader."""
        if hasattr(strategy, "rehearsal"):
            if strategy.rehearsal is not self:
                raise ValueError("this strategy already rehearses: pass buffer= and rehearsals=")
            return
        if strategy.train_epochs != 1:
            raise ValueError("RehearsalPlugin makes one pass over the stream: use train_epochs=1")
        self._features = self.storage_policy.features_of(strategy.model)
        strategy.dataloader = _Rehearsals(self, strategy)

    def before_forward(self, strategy: Any, **kwargs: Any) -> None:
        """Start listening to the feature layer."""
        if self._features is not None and self.store.uses_features:
            self._features.locate(strategy.mb_x)
            self._tap = self._features.listen(self._tapped)

    def after_forward(self, strategy: Any, **kwargs: Any) -> None:
        """Record the features that the forward pass produced."""
        if self._tap is not None:
            self._tap.remove()
            features, self._tapped, self._tap = self._tapped[0][: len(self._drawn)], [], None
            if features.isfinite().all():
                self.record(features)


class _Rehearsals:
    """A data loader that rehearses each batch of another."""

    def __init__(self, plugin: RehearsalPlugin, strategy: Any) -> None:
        self.plugin, self.strategy, self.loader = plugin, strategy, strategy.dataloader

    def __len__(self) -> int:
        return self.plugin.updates_for(len(self.loader))

    def __iter__(self) -> Iterator[list[Tensor]]:
        embed = self.plugin.storage_policy.embedder(self.strategy)
        for batch in self.loader:
            yield from self.plugin.rehearse(batch, self.strategy.train_mb_size, embed)
