"""What every objective shares."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from lightly.models.modules.heads import ProjectionHead
from torch import Tensor, nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.views import Views


class Outcome(NamedTuple):
    """The result of one forward pass."""

    loss: Tensor
    features: Tensor
    """One unit vector per image, which buffers may use."""
    terms: dict[str, Tensor]
    """The parts of the loss, before weighting."""


def mean_direction(z: Tensor) -> Tensor:
    """A ``(batch, dim)`` unit feature for each image, from ``(views, batch, dim)`` projections."""
    return unit(unit(z.detach()).mean(dim=0))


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
        self.encoder = encoder
        self.views = views
        self.head = head
        self.n_stream = 0

    def new_stream_batch(self, n_stream: int) -> None:
        """A stream batch has come, and the next draws start with ``n_stream`` of its images."""
        self.n_stream = n_stream

    def trained_images(self, new: int, replayed: int) -> int:
        """How many images' views go through the backward pass, in an update on so many."""
        return new + replayed

    def after_step(self) -> None:
        """The optimiser has stepped. Move any teacher here, so that a refused update leaves it."""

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
        return mean_direction(z)

    def check_views(self, count: int) -> None:
        """Refuse, or warn of, a number of views that the loss cannot learn from."""
        if count < self.min_views:
            raise ValueError(f"{type(self).__name__} needs at least {self.min_views} views")
