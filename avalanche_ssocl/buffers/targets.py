"""CLA-R's memory (Cignoni et al. 2025): images with the projections that they had."""

import torch
from torch import Tensor

from avalanche_ssocl.buffers.simple import FIFOBuffer
from avalanche_ssocl.runtime.device import send

KEPT_SHARE = 0.5
"""What an update keeps of an image's stored projection."""


class TargetBuffer(FIFOBuffer):
    """A FIFO with a moving average of each image's projection, which is ``width`` wide.

    An image that no update has drawn has zeros.
    """

    uses_features = True

    def __init__(self, capacity: int, width: int) -> None:
        super().__init__(capacity)
        self.width = width

    def annotate(self, count: int) -> dict[str, Tensor]:
        stored = self._columns.get("target", torch.empty(0))
        return {"target": stored.new_zeros(count, self.width)}

    def targets(self, positions: Tensor) -> Tensor:
        """The ``(len(positions), width)`` stored projections, beside the images."""
        device = self.images.device
        self._columns["target"] = self._columns["target"].to(device)
        return self.column("target")[send(positions, device)]

    def record(self, positions: Tensor, features: Tensor) -> None:
        before = self.targets(positions)
        kept = KEPT_SHARE * before.any(dim=1, keepdim=True)  # A first projection is taken whole.
        self.column("target")[send(positions, before.device)] = features.float().lerp(before, kept)
