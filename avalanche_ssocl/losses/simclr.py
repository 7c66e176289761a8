"""SimCLR's loss, without the pauses that a boolean index causes on a GPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.runtime.tensors import unit


class SimCLRLoss(nn.Module):
    """Each projection must pick its image's other view out of both batches (Chen et al. 2020).

    It equals Lightly's ``NTXentLoss``, which makes the host wait for a GPU four times an update.
    """

    def __init__(self, temperature: float = 0.5) -> None:
        super().__init__()
        if temperature <= 0:
            raise ValueError(f"temperature must be positive, got {temperature}")
        self.temperature = temperature

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Take the ``(batch, dim)`` projections of two views."""
        z = unit(torch.cat([first, second]))
        logits = (z @ z.T / self.temperature).fill_diagonal_(-math.inf)
        other_view = torch.arange(len(z), device=z.device).roll(len(first))
        return F.cross_entropy(logits, other_view)
