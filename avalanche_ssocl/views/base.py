"""What objectives ask of an augmentation."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Views(ABC):
    """Augments a batch in two steps, so that any subset of its images can be rendered alone."""

    @abstractmethod
    def draw(self, batch: int) -> Tensor:
        """All random choices for ``batch`` images, one row each, on the CPU."""

    @abstractmethod
    def render(self, images: Tensor, draws: Tensor) -> list[Tensor]:
        """Turn ``(batch, 3, H, W)`` uint8 images into views with values in [0, 1].

        Returns a ``(views, batch, 3, h, w)`` tensor for each run of views of one size.
        """

    def shapes(self, size: int) -> list[tuple[int, int]]:
        """The number and the side of the views of an image of ``size`` pixels, for each run."""
        groups = self(torch.zeros(1, 3, size, size, dtype=torch.uint8))
        return [(len(group), group.shape[-1]) for group in groups]

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Fresh views of ``images``."""
        return self.render(images, self.draw(len(images)))
