"""What every objective shares."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from lightly.models.modules.heads import ProjectionHead
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from avalanche_ssocl.losses.base import unit
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.models.memory import fit_in_memory
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.heap import huge_page_heap
from avalanche_ssocl.views import Views


class Outcome(NamedTuple):
    """The result of one forward pass."""

    loss: Tensor
    features: Tensor
    """One unit vector per image, which buffers may use."""
    terms: dict[str, Tensor]
    """The parts of the loss, before weighting."""


def mlp(widths: Sequence[int], bias: bool = True) -> ProjectionHead:
    """A Lightly head with batch norm and ReLU after every layer but the last."""
    hidden: list[Any] = [
        (before, after, nn.BatchNorm1d(after), nn.ReLU(inplace=True), bias)
        for before, after in pairwise(widths[:-1])
    ]
    return ProjectionHead([*hidden, (widths[-2], widths[-1], None, None, bias)])


class Objective(nn.Module):
    """Turns ``(batch, 3, H, W)`` uint8 images into an `Outcome`. Subclasses fill in ``forward``.

    Under torch.distributed, `render` makes this rank's share of the views and `encode` joins the
    ranks' features. Heads and losses therefore see the global batch with no code of their own.
    """

    min_views = 2

    def __init__(self, encoder: Encoder, views: Views, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.views, self.head = encoder, views, head
        self._heap_bytes = 0

    def new_stream_batch(self, n_stream: int) -> None:
        """A stream batch has come, and the next draws start with ``n_stream`` of its images."""

    def render(self, images: Tensor, draws: Tensor | None = None) -> list[Tensor]:
        """This rank's views of ``images``."""
        draws = self.views.draw(len(images)) if draws is None else draws
        with autocast(images.device, "float32"):
            return self.views.render(distributed.share(images), distributed.share(draws))

    def encode(
        self,
        groups: Sequence[Tensor],
        batch: int,
        separately: bool = False,
        network: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """``(views, batch, dim)`` features. Views of a size share a call unless ``separately``."""
        network = network or self.encoder.encode
        # Batch norm cannot take one image alone.
        if separately and groups[0].shape[1] > 1:
            groups = [view for group in groups for view in group.split(1)]
        local = [network(group.flatten(0, 1)).unflatten(0, group.shape[:2]) for group in groups]
        return distributed.join(torch.cat(local), batch, dim=1)

    @staticmethod
    def project(head: nn.Module, h: Tensor, separately: bool = False) -> Tensor:
        """Apply ``head`` to ``(views, batch, dim)`` features."""
        if separately and h.shape[1] > 1:
            return torch.stack([head(view) for view in h])
        projected: Tensor = head(h.flatten(0, 1))
        return projected.unflatten(0, h.shape[:2])

    def embed(self, images: Tensor) -> Tensor:
        """The feature that training would give each image, with nothing learned."""
        with evaluating(self):
            z = self.project(self.head, self.encode(self.render(images), len(images)))
        return unit(unit(z).mean(dim=0))

    def updating(self) -> AbstractContextManager[None]:
        """The context for a forward and backward pass."""
        return huge_page_heap(self._heap_bytes)

    def prepare(self, batch: int, device: torch.device, precision: str) -> nn.Module:
        """Move to ``device``, make ``batch`` images fit in memory, and return what to call."""
        self.to(device)
        shapes, ranks = self.views.shapes(self.encoder.size), distributed.world_size()
        if sum(count for count, _ in shapes) < self.min_views:
            raise ValueError(f"{type(self).__name__} needs at least {self.min_views} views")
        shapes = [(count * -(-batch // ranks), side) for count, side in shapes]
        needed = fit_in_memory(self.encoder, shapes, precision)
        if device.type == "cpu" and not self.encoder.checkpointing:
            self._heap_bytes = int(needed)
        if ranks == 1:
            return self
        if device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(self.encoder)
        return DistributedDataParallel(self, find_unused_parameters=True)
