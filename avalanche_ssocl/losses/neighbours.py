"""A loss that learns from the order of arrival."""

import torch
from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit

# These were tuned on images held out of CIFAR-100's training set.
TEMPERATURE = 0.18
REACH = 100
"""Two images that arrived so many places apart count half as much as consecutive ones."""
LEAST_COMPANY = 0.5
"""An image whose weights sum to less than this has no true neighbour, and counts for less."""
_EXCLUDED = -1e9
"""Finite, so that a batch of one image gives no NaN."""


class NeighbourLoss(nn.Module):
    """Each view must pick, from the other images, those that arrived near its own.

    A stream tends to dwell on one thing, so such images are often alike. No boundary is needed:
    image ``j`` has the weight ``1 / (1 + (gap / reach) ** 2)`` in image ``i``'s cross-entropy.
    On a shuffled stream there is nothing to learn from it.
    """

    def __init__(self, temperature: float = TEMPERATURE, reach: float = REACH) -> None:
        super().__init__()
        self.temperature = temperature
        self.reach = reach

    def forward(self, z: Tensor, arrivals: Tensor) -> Tensor:
        """Take ``(views, batch, dim)`` projections, and each image's place in the stream."""
        itself = torch.eye(len(arrivals), dtype=torch.bool, device=z.device)
        gaps = (arrivals[:, None] - arrivals) / self.reach
        weights = (1 / (1 + gaps**2)).masked_fill(itself, 0)
        weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=LEAST_COMPANY)
        with autocast(z.device, "float32"):
            z = unit(z)
            logits = z @ unit(z.mean(dim=0)).T / self.temperature
            log_chances = logits.masked_fill(itself, _EXCLUDED).log_softmax(dim=2)
            return -(weights * log_chances).sum(dim=2).mean()
