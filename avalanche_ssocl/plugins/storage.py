"""Our buffers as Avalanche storage policies."""

from functools import partial
from typing import Any

import torch
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.training.storage_policy import ExemplarsBuffer
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate

from avalanche_ssocl.buffers import BUFFERS, Buffer, CosineBuffer, Embed
from avalanche_ssocl.buffers.cosine import MOMENTUM
from avalanche_ssocl.models import Features
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.checks import at_least, one_of
from avalanche_ssocl.runtime.tensors import in_chunks

_CHUNK = 256


class _Stored(Dataset[tuple[Any, ...]]):
    """A buffer's items. Fields that came as numbers go back as numbers, so that they collate."""

    def __init__(self, store: Buffer, numbers: list[bool]) -> None:
        self.fields, self.numbers = store[:], numbers

    def __len__(self) -> int:
        return len(self.fields[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        values = (field[index] for field in self.fields)
        pairs = zip(values, self.numbers, strict=True)
        return tuple(value.item() if number else value.cpu().clone() for value, number in pairs)


class StoragePolicy(ExemplarsBuffer):
    """Any `Buffer`, for `RehearsalPlugin` or Avalanche's ``ReplayPlugin``.

    Under ``ReplayPlugin`` it stores items as the eval transforms leave them, and compares the
    features that enter the model's classifier.

    Args:
        store: The buffer, or the name of one.
        max_size: The capacity, when ``store`` is a name.
        feature_layer: Compare this layer's output instead.
    """

    def __init__(
        self, store: Buffer | str, max_size: int = 1024, feature_layer: str | None = None
    ) -> None:
        if isinstance(store, str):
            store = BUFFERS[one_of("buffer", store, BUFFERS)](max_size)
        self.store, self.max_size, self.feature_layer = store, store.capacity, feature_layer
        self._numbers: list[bool] = []
        self._features: Features | None = None

    @property
    def buffer(self) -> AvalancheDataset:
        """The stored items, as a dataset."""
        numbers = self._numbers or [False] * self.store.n_fields
        return AvalancheDataset([_Stored(self.store, numbers)] if len(self.store) else [])

    def features_of(self, model: nn.Module) -> Features:
        """``model``'s features, which are looked for once."""
        if self._features is None or self._features.model is not model:
            self._features = Features(model, self.feature_layer)
        return self._features

    def embedder(self, strategy: Any) -> Embed:
        """Features from a supervised strategy's model."""
        embed = Embedder(self.features_of(strategy.model), strategy.device)
        return partial(in_chunks, embed, size=_CHUNK)

    def update(self, strategy: Any, **kwargs: Any) -> None:
        """What ``ReplayPlugin`` calls after each experience."""
        self.post_adapt(strategy, strategy.experience)

    def post_adapt(self, agent_state: Any, exp: Any) -> None:
        """Offer the experience's items, after refreshing as many stored features."""
        embed, dataset, store = self.embedder(agent_state), exp.dataset.eval(), self.store

        def note(positions: Tensor) -> None:
            if len(positions) and store.uses_features:
                store.record(positions, embed(store.images[positions]))

        note(torch.randperm(len(store))[: len(dataset)])
        for rows in torch.arange(len(dataset)).split(max(self.max_size, _CHUNK)):
            if items := [dataset[row] for row in rows.tolist()]:
                self._numbers = [not isinstance(field, Tensor) for field in items[0]]
                store.add(default_collate(items))
                note(torch.arange(len(store) - len(items), len(store)))
                store.evict(embed)

    def resize(self, strategy: Any, new_size: int) -> None:
        """Change the capacity, evicting by the buffer's own rule."""
        at_least(1, new_size=new_size)
        self.max_size = self.store.capacity = new_size
        if len(self.store) > new_size:
            self.store.evict(self.embedder(strategy))


class CosineDiversityBuffer(StoragePolicy):
    """Keeps the items whose features are least alike (Imai et al. 2024). See `CosineBuffer`."""

    def __init__(
        self, max_size: int = 1024, momentum: float = MOMENTUM, feature_layer: str | None = None
    ) -> None:
        super().__init__(CosineBuffer(max_size, momentum), feature_layer=feature_layer)
