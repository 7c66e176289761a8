"""Our rehearsal, for Avalanche's own strategies."""

from collections.abc import Iterator
from typing import Any

from avalanche.core import SupervisedPlugin
from torch import Tensor

from avalanche_ssocl.buffers import Buffer, Rehearser
from avalanche_ssocl.learning.roles import SinglePass
from avalanche_ssocl.models import Features
from avalanche_ssocl.plugins.storage import StoragePolicy


class RehearsalPlugin(Rehearser, SupervisedPlugin):
    """Turns each stream batch into ``rehearsals`` minibatches, on any Avalanche SGD strategy.

    Args:
        storage_policy: A storage policy of ours, a `Buffer`, or a buffer's name.
        rehearsals: K; see `Rehearser` for this, ``mode`` and ``fresh``.
        mem_size: The capacity, when the buffer is given by name.
        batch_size: Images drawn from the buffer for an update. By default ``train_mb_size``.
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
        if isinstance(storage_policy, Buffer | str):
            storage_policy = StoragePolicy(storage_policy, mem_size)
        if not isinstance(storage_policy, StoragePolicy):
            raise ValueError(
                "storage_policy must be CosineDiversityBuffer, StoragePolicy, a Buffer or a name"
            )
        SupervisedPlugin.__init__(self)
        Rehearser.__init__(self, storage_policy.store, rehearsals, batch_size, mode, fresh)
        self.storage_policy = storage_policy
        self._features: Features | None = None
        self._tapped: list[Tensor] = []
        self._tap: Any = None

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        """Put the rehearsals in place of the strategy's data loader."""
        if isinstance(strategy, SinglePass):
            raise ValueError("this strategy already rehearses: pass buffer= and rehearsals=")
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
            features = self._tapped[0]
            self._tapped, self._tap = [], None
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
