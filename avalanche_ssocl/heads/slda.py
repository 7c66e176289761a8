"""Streaming linear discriminant analysis (Hayes and Kanan 2020)."""

import torch
from torch import Tensor

from avalanche_ssocl.heads.base import Batches, OnlineHead, with_rows

_CHUNK = 256


def oracle_shrunk(covariance: Tensor, count: int) -> Tensor:
    """Oracle approximating shrinkage (Chen et al. 2010) of the covariance of ``count`` samples."""
    dim = len(covariance)
    variance, square = covariance.trace() / dim, covariance.square().mean()
    spread = (count + 1) * (square - variance**2 / dim)
    share = ((square + variance**2) / spread).clamp(max=1) if spread > 0 else 1.0
    shrunk = (1 - share) * covariance
    shrunk.diagonal().add_(share * variance)
    return shrunk


class SLDA(OnlineHead):
    """Class means and one shared covariance, in float64 on the CPU.

    It inverts only when asked to predict.

    Args:
        shrinkage: The identity's share in the matrix that is inverted. The paper's 1e-4 fails with
            few images, so by default `oracle_shrunk` chooses.
        plastic: Keep updating the covariance. Otherwise it stays as `fit_base` left it.
        exact: Weight each deviation by its class's count, which gives the true pooled covariance.
            The reference uses the total count, which inflates it. By default the reference is
            followed when ``shrinkage`` is given.

    >>> head = SLDA()
    >>> head.learn(torch.tensor([[1.0, 0], [0, 1], [1, 0.1]]), torch.tensor([3, 5, 3]))
    >>> head.scores(torch.tensor([[0.1, 0.9]])).argmax(dim=1)
    tensor([5])
    """

    saved = ("means", "counts", "scatter", "seen", "scattered")

    def __init__(
        self, shrinkage: float | None = None, plastic: bool = True, exact: bool | None = None
    ) -> None:
        super().__init__()
        if shrinkage is not None and not 0 < shrinkage <= 1:
            raise ValueError(f"shrinkage must lie in (0, 1], got {shrinkage}")
        self.shrinkage = shrinkage
        self.plastic = plastic
        self.exact = shrinkage is None if exact is None else exact
        self.means = self.counts = self.scatter = torch.zeros(0, dtype=torch.float64)
        self.seen = self.scattered = 0
        self._solved: tuple[Tensor, Tensor] | None = None

    @property
    def covariance(self) -> Tensor:
        """The shared covariance."""
        return self.scatter / self.scattered

    def learn(self, features: Tensor, labels: Tensor) -> None:
        if not self.plastic and not self.scattered:
            raise ValueError("a frozen covariance must be fitted first: call fit_base")
        self._absorb(features, labels, self.plastic, self.exact)

    def _absorb(self, features: Tensor, labels: Tensor, plastic: bool, exact: bool) -> None:
        self.check(features, labels)
        x = features.detach().cpu().double()
        rows = torch.tensor([self.row_of(label) for label in labels.tolist()])
        if not self.seen:
            self.means, self.scatter = x[:0], x.new_zeros(x.shape[1], x.shape[1])
        if len(self.rows) > len(self.means):
            self.means = with_rows(self.means, len(self.rows))
            self.counts = with_rows(self.counts, len(self.rows))
        for start in range(0, len(x), _CHUNK):
            self._update(x[start : start + _CHUNK], rows[start : start + _CHUNK], plastic, exact)
        self._solved = None

    def _update(self, x: Tensor, rows: Tensor, plastic: bool, exact: bool) -> None:
        """Each sample deviates from its class's mean just before it, which is a prefix mean."""
        earlier = (rows[:, None] == rows).tril(-1).double()
        counts = self.counts[rows] + earlier.sum(dim=1)
        offsets = x - self.means[rows]
        deviations = offsets - earlier @ offsets / counts.clamp(min=1)[:, None]
        if plastic:
            t = counts if exact else torch.arange(self.seen, self.seen + len(x)).to(x)
            self.scatter.addmm_(deviations.T * (t / (t + 1)), deviations)
            self.scattered += len(x)
        self.means.index_add_(0, rows, deviations / (counts + 1)[:, None])
        self.counts.index_add_(0, rows, torch.ones_like(counts))
        self.seen += len(x)

    def fit_base(self, batches: Batches) -> None:
        """Class means and their pooled covariance, which the reference shrinks at once."""
        for features, labels in batches():
            self._absorb(features, labels, plastic=True, exact=True)
        if self.shrinkage is not None:
            self.scatter = oracle_shrunk(self.covariance, self.seen) * self.scattered

    def _shrunk(self) -> Tensor:
        if self.shrinkage is None and self.scatter.any():
            return oracle_shrunk(self.covariance, self.scattered)
        share = self.shrinkage or 1.0  # With one sample a class, the nearest mean wins.
        shrunk = (1 - share) * self.covariance
        shrunk.diagonal().add_(share)
        return shrunk

    def _solve(self) -> tuple[Tensor, Tensor]:
        if self._solved is None:
            weights = torch.linalg.solve(self._shrunk(), self.means.T)
            self._solved = weights, -0.5 * (self.means.T * weights).sum(dim=0)
        return self._solved

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        weights, bias = self._solve()
        # What all classes share decides nothing, and would swamp the rest in float32.
        return [((weights - weights.mean(dim=1, keepdim=True)).T, bias - bias.mean())]

    def row_scores(self, features: Tensor) -> Tensor:
        weights, bias = self._solve()
        scores = torch.addmm(bias, features.cpu().double(), weights)
        # Centred, so that close scores stay apart in float32.
        return scores - scores.amax(dim=1, keepdim=True)

    def load_state_dict(self, state: dict[str, object]) -> None:
        super().load_state_dict(state)
        self._solved = None
