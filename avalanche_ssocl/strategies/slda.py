"""Deep streaming linear discriminant analysis (Hayes and Kanan 2020)."""

from typing import Any

from avalanche_ssocl.heads import SLDA
from avalanche_ssocl.strategies.frozen import FrozenStrategy


class SLDAStrategy(FrozenStrategy):
    """Running class means and a shared covariance. See `SLDA` and `FrozenStrategy`."""

    streams_base = False
    head: SLDA

    def __init__(
        self,
        *,
        shrinkage: float | None = None,
        plastic: bool = True,
        exact: bool | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.head = SLDA(shrinkage, plastic, exact)
