"""Lightly's two-view losses and heads as an objective."""

import torch
from torch import Tensor, nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome, mean_direction
from avalanche_ssocl.objectives.teacher import MomentumTeacher
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.views import Views


class TwoViews(Objective):
    """A loss on the raw projections of two views, which have separate forward calls.

    With a loss and a head alone, this is ``loss(z0, z1)``, as in SimCLR and VICReg. With a
    predictor or a teacher, each view is compared with the other's detached target, and the two
    losses are averaged, as in SimSiam and BYOL.

    Args:
        loss: Takes two ``(batch, dim)`` tensors, as ``NTXentLoss`` and ``VICRegLoss`` do.
        head: The projection head, from ``encoder.dim`` features.
        predictor: Maps a projection to its guess at the target.
        teacher_momentum: Take the targets from a `MomentumTeacher`.
    """

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        loss: nn.Module,
        head: nn.Module,
        predictor: nn.Module | None = None,
        teacher_momentum: float | None = None,
    ) -> None:
        super().__init__(encoder, views, head)
        self.criterion = loss
        self.predictor = predictor
        self.teacher = None
        if teacher_momentum is not None:
            self.teacher = MomentumTeacher(encoder, head, teacher_momentum)

    def check_views(self, count: int) -> None:
        if count != 2:
            raise ValueError(f"{type(self).__name__} takes two views, got {count}")

    def after_step(self) -> None:
        if self.teacher is not None:
            self.teacher.follow(self.encoder, self.head)

    @torch.no_grad()
    def _targets(self, groups: list[Tensor], z: Tensor) -> Tensor:
        if self.teacher is None:
            return z.detach()
        h = self.encode(groups, z.shape[1], separately=True, network=self.teacher.encoder.encode)
        return self.project(self.teacher.head, h, separately=True)

    def projections(self, groups: list[Tensor], batch: int) -> Tensor:
        """The raw ``(2, batch, dim)`` projections of rendered views."""
        h = self.encode(groups, batch, separately=True)
        return self.project(self.head, h, separately=True)

    def outcome(self, groups: list[Tensor], z: Tensor) -> Outcome:
        """The loss on the projections ``z`` of the views in ``groups``."""
        one_way = self.predictor is None and self.teacher is None
        if one_way:
            left = right = z
        else:
            left = z if self.predictor is None else self.project(self.predictor, z, separately=True)
            right = self._targets(groups, z)
        if z.shape[1] == 1:  # A variance or a contrast needs two samples.
            left, right = left.repeat(1, 2, 1), right.repeat(1, 2, 1)
        pairs = [(left[0], right[1])] if one_way else [(left[0], right[1]), (left[1], right[0])]
        with autocast(z.device, "float32"):
            losses = [self.criterion(a.float(), b.float()) for a, b in pairs]
        loss = torch.stack(losses).mean()
        return Outcome(loss, mean_direction(z), {type(self.criterion).__name__: loss})

    def forward(self, images: Tensor) -> Outcome:
        groups = self.render(images)
        return self.outcome(groups, self.projections(groups, len(images)))
