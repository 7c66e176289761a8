"""SCALE (Yu et al. 2023)."""

from collections.abc import Sequence

import torch
from lightly.models.modules import MoCoProjectionHead
from torch import Tensor

from avalanche_ssocl.losses import ForgettingLoss, PseudoSupervisedLoss
from avalanche_ssocl.losses.scale import TEMPERATURE, THRESHOLD
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.objectives.base import Objective, Outcome, mean_direction
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.views import Views

FORGETTING_SHARE = 0.15
WIDTHS = (512, 128)


class SCALE(Objective):
    """A pseudo-supervised contrastive loss, plus distillation from the previous batch's backbone.

    The stream images keep their views through a batch's updates. In buffer-only rehearsal there
    are none, and every image is an anchor.

    Args:
        threshold: With ``temperature``, see `PseudoSupervisedLoss`.
        forgetting_share: The forgetting term's size at the first step, as a share of the other.
        widths: The projection head's two layers.
    """

    forgetting_weight: Tensor

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        threshold: float = THRESHOLD,
        temperature: float = TEMPERATURE,
        forgetting_share: float = FORGETTING_SHARE,
        widths: Sequence[int] = WIDTHS,
    ) -> None:
        super().__init__(encoder, views, MoCoProjectionHead(encoder.dim, *widths))
        self.forgetting_share = forgetting_share
        self.teacher = encoder.frozen_copy()
        self.contrast = PseudoSupervisedLoss(temperature, threshold)
        self.forgetting = ForgettingLoss()
        self.register_buffer("forgetting_weight", torch.zeros(()))
        self._stream_draws = views.draw(0)

    def new_stream_batch(self, n_stream: int) -> None:
        distributed.agree_on_statistics(self.encoder)
        self.teacher.load_state_dict(self.encoder.state_dict())
        self._stream_draws = self.views.draw(n_stream)

    def forward(self, images: Tensor) -> Outcome:
        batch, n_stream = len(images), len(self._stream_draws)
        groups = self.render(
            images, torch.cat([self._stream_draws, self.views.draw(batch - n_stream)])
        )
        h = self.encode(groups, batch, separately=True)
        z = self.project(self.head, h)
        with evaluating(self.teacher):
            past = self.encode([groups[0][:1]], batch, network=self.teacher.encode)
        contrast = self.contrast(z, h, n_stream or batch)
        forgetting = self.forgetting(z[0], self.head(past[0]))
        # The weight is fixed at the first step that has anything to distil.
        unset = (self.forgetting_weight == 0) & (forgetting > 1e-6)
        first_weight = self.forgetting_share * contrast / forgetting
        weight = torch.where(unset, first_weight, self.forgetting_weight).detach()
        self.forgetting_weight.copy_(weight)
        terms = {"contrastive": contrast, "forgetting": forgetting}
        return Outcome(contrast + weight * forgetting, mean_direction(z), terms)
