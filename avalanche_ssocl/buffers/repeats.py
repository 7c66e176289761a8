"""Telling a stream's new images from those that only repeat a recent one."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CELL = 4
"""A sketch averages over squares of so many pixels a side, which evens out a sensor's noise."""
SCENES = CELL**2
"""The sketches that are remembered. Together they have as many numbers as one image."""
TOLERANCE = 0.4
TOLERANCE_LEVELS = (2, 12)
"""A repeat differs in no cell by more than that share of its contrast, held between these grey
levels. They were chosen so that added noise counts as a repeat, and GTSRB's next frames do not."""


class RepeatFilter:
    """Remembers a sketch of each of the scenes that it has seen most recently.

    One cell that has changed is enough to make an image new, so a small animal in a still scene
    counts. A scene that drifts becomes new once it is far enough from its sketch.

    Attributes:
        dropped: How many images were repeats.
    """

    def __init__(self) -> None:
        self.sketches: list[np.ndarray] = []
        """The one that was seen last comes last."""
        self.dropped = 0

    def are_new(self, images: Tensor) -> Tensor:
        """Which of ``(batch, 3, H, W)`` uint8 images, taken in order, are no repeats."""
        sketches = F.avg_pool2d(images.cpu().float(), CELL, ceil_mode=True).flatten(1).numpy()
        return torch.tensor([self._is_new(sketch) for sketch in sketches], dtype=torch.bool)

    def _is_new(self, sketch: np.ndarray) -> bool:
        if self.sketches:
            changes = np.abs(np.array(self.sketches) - sketch).max(axis=1)
            # By this measure of contrast, one lamp does not hide what moves in a dark scene.
            contrast = np.median(np.abs(sketch - np.median(sketch)))
            if changes.min() <= np.clip(TOLERANCE * contrast, *TOLERANCE_LEVELS):
                self.sketches.append(self.sketches.pop(changes.argmin()))
                self.dropped += 1
                return False
        self.sketches = [*self.sketches, sketch.copy()][-SCENES:]
        return True

    def state_dict(self) -> dict[str, Any]:
        """The sketches and the count."""
        return {"sketches": [torch.tensor(s) for s in self.sketches], "dropped": self.dropped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        self.sketches = [sketch.numpy().copy() for sketch in state["sketches"]]
        self.dropped = state["dropped"]
