"""What objectives ask of an augmentation."""

from abc import ABC, abstractmethod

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

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Fresh views of ``images``."""
        return self.render(images, self.draw(len(images)))
