"""Streaming ridge regression on random features (RanPAC, McDonnell et al. 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.heads.base import OnlineHead, with_rows
from avalanche_ssocl.runtime.checks import at_least, at_most
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.runtime.tensors import unit

WIDTH = 3072
"""More random features are more accurate, and a solve costs their cube."""
PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)
"""The regularisers that are tried, in units of a sample's mean squared distance from the centre.
Accuracy on images held out of three datasets was level across the middle of this range."""
_MOST_WIDTH = 20_000
_NEGLIGIBLE = 1e-9


class RandomRidge(OnlineHead):
    """Least squares from ``relu(unit(x) @ W)`` onto one-hot labels, where ``W`` is random.

    It keeps sums, so any order gives the offline solution. It solves only when asked to predict,
    and chooses the regulariser then, by generalised cross-validation.

    Args:
        width: The number of random features.
        penalty: A regulariser of your own, in the units of `PENALTIES`.
    """

    unit_features = True
    saved = ("projection", "gram", "class_sums", "counts", "waiting")

    def __init__(self, width: int = WIDTH, penalty: float | None = None, seed: int = 0) -> None:
        super().__init__()
        at_least(1, width=width)
        at_most(_MOST_WIDTH, width=width)
        at_least(_NEGLIGIBLE, penalty=penalty)
        self.width = width
        self.penalties = PENALTIES if penalty is None else (penalty,)
        self.seed = seed
        self.projection = torch.zeros(0)
        self.gram = torch.zeros(0, dtype=torch.float64)
        self.class_sums = torch.zeros(0, width, dtype=torch.float64)
        self.counts = torch.zeros(0, dtype=torch.float64)
        self.waiting: list[tuple[Tensor, Tensor]] = []
        """Features and rows that are not yet in the sums, which take ``width`` at a time."""
        self._solved: tuple[Tensor, Tensor] | None = None

    def expand(self, features: Tensor) -> Tensor:
        """``(n, dim)`` features to ``(n, width)`` random ones."""
        return (unit(features.cpu()).float() @ self.projection).relu_()

    def learn(self, features: Tensor, labels: Tensor) -> None:
        self.check(features, labels)
        if not self.rows:
            with seeded(self.seed, "projection"):
                self.projection = torch.randn(features.shape[1], self.width)
        rows = torch.tensor([self.row_of(label) for label in labels.tolist()])
        self.waiting.append((features.detach().cpu().clone(), rows))
        if sum(len(rows) for _, rows in self.waiting) >= self.width:
            self.gram, self.class_sums, self.counts = self._sums()
            self.waiting = []
        self._solved = None

    def _waiting(self) -> tuple[Tensor, Tensor]:
        """The random features and the one-hot labels of the samples that wait."""
        features, rows = (torch.cat(column) for column in zip(*self.waiting, strict=True))
        return self.expand(features), F.one_hot(rows, len(self.rows)).float()

    def _sums(self) -> tuple[Tensor, Tensor, Tensor]:
        """The Gram matrix, each class's sum and each class's count, over every sample."""
        gram = self.gram if len(self.gram) else self.gram.new_zeros(self.width, self.width)
        sums = with_rows(self.class_sums, len(self.rows))
        counts = with_rows(self.counts, len(self.rows))
        if not self.waiting:
            return gram, sums, counts
        h, targets = self._waiting()
        return gram + h.T @ h, sums + targets.T @ h, counts + targets.sum(dim=0)

    def _spectrum(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The centred Gram matrix's eigenvalues and vectors, and the classes' sums and counts."""
        if len(self.gram):
            gram, sums, counts = self._sums()
            total = sums.sum(dim=0)
            values, vectors = torch.linalg.eigh(gram - torch.outer(total, total) / counts.sum())
            return values.clamp(min=0), vectors, sums, counts
        # With fewer samples than features, their own Gram matrix is the smaller one.
        h, targets = (part.double() for part in self._waiting())
        centred = h - h.mean(dim=0)
        values, mixtures = torch.linalg.eigh(centred @ centred.T)
        kept = values > _NEGLIGIBLE * values.max().clamp(min=1)
        vectors = centred.T @ mixtures[:, kept] / values[kept].sqrt()
        return values[kept], vectors, targets.T @ h, targets.sum(dim=0)

    def _solve(self) -> tuple[Tensor, Tensor]:
        """The ``(width, classes)`` weights, and the bias."""
        if self._solved is not None:
            return self._solved
        values, vectors, sums, counts = self._spectrum()
        n = counts.sum()
        centre = sums.sum(dim=0) / n
        along = vectors.T @ (sums - counts[:, None] * centre).T
        scale = (values.sum() / n).clamp(min=_NEGLIGIBLE)

        def expected_error(ridge: Tensor) -> float:
            explained = along.square().sum(dim=1) * (values + 2 * ridge) / (values + ridge) ** 2
            residual = n - counts.square().sum() / n - explained.sum()
            return float(residual / (n - 1 - (values / (values + ridge)).sum()) ** 2)

        ridge = min((penalty * scale for penalty in self.penalties), key=expected_error)
        weights = vectors @ (along / (values + ridge)[:, None])
        self._solved = weights.float(), (counts / n - centre @ weights).float()
        return self._solved

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        weights, bias = self._solve()
        return [(self.projection.T, torch.zeros(self.width)), (weights.T, bias)]

    def row_scores(self, features: Tensor) -> Tensor:
        weights, bias = self._solve()
        return torch.addmm(bias, self.expand(features), weights)

    def load_state_dict(self, state: dict[str, object]) -> None:
        super().load_state_dict(state)
        self._solved = None
