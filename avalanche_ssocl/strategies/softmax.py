"""Online softmax with replay (Gallardo et al. 2021)."""

from typing import Any

from torch import nn

from avalanche_ssocl.heads import OnlineSoftmax
from avalanche_ssocl.strategies.frozen import FrozenStrategy


class OnlineSoftmaxStrategy(FrozenStrategy):
    """A linear classifier with replayed features. See `OnlineSoftmax` and `FrozenStrategy`."""

    head: OnlineSoftmax

    def __init__(
        self,
        *,
        model: nn.Module | None = None,
        mem_size: int = 735_000,
        replay: int = 50,
        lr: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model=model, **kwargs)
        self.head = OnlineSoftmax(mem_size, replay, lr, seed=self.seed)
