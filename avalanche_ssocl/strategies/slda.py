"""Deep streaming linear discriminant analysis (Hayes and Kanan 2020)."""

from typing import Any

from torch import nn

from avalanche_ssocl.heads import SLDA
from avalanche_ssocl.strategies.frozen import FrozenStrategy


class SLDAStrategy(FrozenStrategy):
    """Running class means and a shared covariance. See `SLDA` and `FrozenStrategy`."""

    head: SLDA

    def __init__(
        self,
        *,
        model: nn.Module | None = None,
        shrinkage: float = 1e-4,
        plastic: bool = True,
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model=model, **kwargs)
        self.head = SLDA(shrinkage, plastic, exact)
