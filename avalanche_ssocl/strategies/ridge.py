"""Streaming ridge regression on random features."""

from typing import Any

from avalanche_ssocl.heads.ridge import WIDTH, RandomRidge
from avalanche_ssocl.strategies.frozen import FrozenStrategy


class RidgeStrategy(FrozenStrategy):
    """A closed-form classifier that needs no replay. See `RandomRidge` and `FrozenStrategy`."""

    head: RandomRidge

    def __init__(self, *, width: int = WIDTH, penalty: float | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.head = RandomRidge(width, penalty, self.seed)

    def build(self, size: int) -> None:
        super().build(size)
        self.head.seed = self.seed  # A loaded state may have brought another.
