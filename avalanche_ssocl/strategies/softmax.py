"""Online softmax with replay (Gallardo et al. 2021)."""

from typing import Any

from avalanche_ssocl.heads import OnlineSoftmax, softmax
from avalanche_ssocl.strategies.frozen import FrozenStrategy


class OnlineSoftmaxStrategy(FrozenStrategy):
    """A linear classifier with replayed features. See `OnlineSoftmax` and `FrozenStrategy`."""

    head: OnlineSoftmax

    def __init__(
        self,
        *,
        mem_size: int = softmax.MEM_SIZE,
        replay: int = softmax.REPLAY,
        lr: float = softmax.LR,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.head = OnlineSoftmax(mem_size, replay, lr, seed=self.seed)
