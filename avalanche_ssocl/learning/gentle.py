"""Adapting a pre-trained encoder without ruining it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from avalanche_ssocl.models import Encoder

HELD_SHARE = 0.75
"""Of a ResNet-18's tensors, this leaves ``layer4`` to learn."""


class GentleTuning:
    """Holds the early tensors still, and the batch-norm statistics, which small views would ruin.

    Args:
        held_share: The share of the trainable tensors, from the input on, that do not learn.
    """

    def __init__(self, encoder: Encoder, held_share: float = HELD_SHARE) -> None:
        self.encoder = encoder
        trainable = [p for p in encoder.parameters() if p.requires_grad]
        self.held = trainable[: int(len(trainable) * held_share)]

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The context for an update. Afterwards the network's settings are as they were."""
        kinds = (nn.BatchNorm2d, nn.SyncBatchNorm)
        norms = [m for m in self.encoder.modules() if isinstance(m, kinds) and m.training]

        def let_learn(allowed: bool) -> None:
            for parameter in self.held:
                parameter.requires_grad_(allowed)
            for layer in norms:
                layer.train(allowed)

        let_learn(False)
        try:
            yield
        finally:
            let_learn(True)
