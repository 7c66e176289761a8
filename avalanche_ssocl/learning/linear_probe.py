"""A linear probe that is fitted afresh at each evaluation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.data.classes import ClassNumbers
from avalanche_ssocl.data.embedding import embed_all
from avalanche_ssocl.heads.linear import fit_validated_probe, solve_linear_probe
from avalanche_ssocl.heads.tasks import label_of
from avalanche_ssocl.learning.probe import KNNProbe
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.runtime.tensors import unit


class LinearProbe(KNNProbe):
    """Scores features by a linear classifier that is trained on the bank.

    Args:
        bank: See `KNNProbe`.
        validation: Labelled images that select Cignoni et al.'s probe, which takes unit features;
            see `fit_validated_probe`. Without them it is `solve_linear_probe`.
    """

    def __init__(self, bank: Any = None, validation: Any = None) -> None:
        super().__init__(bank)
        self.validation = validation
        self._linear: nn.Module = nn.Identity()
        self._absent = torch.empty(0, dtype=torch.bool)

    def _fit(
        self,
        features: Tensor,
        embed: Embedder,
        batch_size: int,
        tested: list[str],
        classes: ClassNumbers,
    ) -> None:
        if self._by_task:
            raise ValueError("a linear probe needs each class to have its own label in all tasks")
        labels = label_of(self._keys)
        self._absent = labels.bincount() == 0
        with seeded("linear probe"):
            if self.validation is None:
                self._linear = solve_linear_probe(features, labels, self._width)
                return
            held = embed_all(embed, self.validation, batch_size)
            held_labels = self._in_test_numbers(self.validation, held.y, tested, classes)
            checked = unit(held.x), held_labels.to(labels.device)
            self._linear = fit_validated_probe((unit(features), labels), checked, self._width)

    def scores(
        self,
        features: Tensor,
        n_classes: int = 0,
        limit: int | None = None,
        tasks: Tensor | None = None,
    ) -> Tensor:
        """Logits, at least ``n_classes`` wide. With a ``limit``, a small bank's vote instead."""
        if limit is not None or not self.size:
            return super().scores(features, n_classes, limit, tasks)
        logits = self._linear(features if self.validation is None else unit(features))
        logits = logits.masked_fill(self._absent, -torch.inf)
        return F.pad(logits, (0, max(0, n_classes - self._width)), value=-torch.inf)
