"""A moving average of an encoder's weights, which scores more steadily than the latest ones."""

import copy

import torch
from torch import Tensor, nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime import distributed

_MEMORY_SHARE = 5
"""Early on, the average covers about the last fifth of the updates, and so forgets the start."""


def _floats(network: nn.Module) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]


class WeightAverage:
    """Follows the weights and batch-norm statistics of ``source``.

    Args:
        decay: The share of the average that each update keeps, once many have been made.

    Attributes:
        encoder: The averaged copy, in eval mode.
    """

    def __init__(self, source: Encoder, decay: float) -> None:
        if not 0 < decay < 1:
            raise ValueError(f"average_decay must lie in [0, 1), got {decay}")
        self.source = source
        self.decay = decay
        self.encoder = copy.deepcopy(source).eval()

    @torch.no_grad()
    def update(self, earlier_updates: int) -> None:
        """Move towards the current weights."""
        distributed.agree_on_statistics(self.source)
        early_share = _MEMORY_SHARE / (_MEMORY_SHARE + 1 + earlier_updates)
        share = max(1 - self.decay, early_share)
        torch._foreach_lerp_(_floats(self.encoder.backbone), _floats(self.source.backbone), share)
