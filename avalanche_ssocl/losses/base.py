"""What the multi-view losses share."""

from torch import Tensor, nn

from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit


class MultiViewLoss(nn.Module):
    """A scalar loss on one ``(views, batch, dim)`` tensor. Subclasses fill in `on_unit`."""

    min_views = 2

    def forward(self, z: Tensor) -> Tensor:
        """Check the shape, normalise, and compute with autocast off."""
        if z.ndim != 3 or len(z) < self.min_views or not z.numel():
            raise ValueError(
                f"{type(self).__name__} takes a (views, batch, dim) tensor with at least"
                f" {self.min_views} view(s), got {tuple(z.shape)}"
            )
        with autocast(z.device, "float32"):
            return self.on_unit(unit(z))

    def on_unit(self, z: Tensor) -> Tensor:
        """The loss for unit-length embeddings."""
        raise NotImplementedError
