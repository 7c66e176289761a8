"""SwAV (Caron et al. 2020)."""

import torch
from lightly.loss import SwaVLoss
from lightly.models.modules import SwaVProjectionHead
from torch import Tensor, nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.views import Views


class SwAV(Objective):
    """Every crop predicts the balanced cluster assignments of the two large ones.

    The prototypes are our own layer, as Lightly's have a bias.

    Args:
        frozen_steps: Updates before the prototypes start to learn.
        queue_start: Updates before the queue starts to fill.
    """

    queue: Tensor

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        n_prototypes: int = 100,
        queue_size: int = 384,
        frozen_steps: int = 0,
        queue_start: int = 0,
    ) -> None:
        super().__init__(encoder, views, SwaVProjectionHead(encoder.dim, 2048, 128))
        self.prototypes = nn.Linear(128, n_prototypes, bias=False)
        self.criterion = SwaVLoss(sinkhorn_epsilon=0.03)
        self.frozen_steps, self.queue_start = frozen_steps, queue_start
        self.register_buffer("queue", torch.zeros(2, queue_size, 128))
        self.steps = 0
        self.queued = 0
        self._arriving = 0

    def after_step(self) -> None:
        self.steps += 1
        self.queued += self._arriving

    def get_extra_state(self) -> tuple[int, int]:
        """The counters, for ``state_dict``."""
        return self.steps, self.queued

    def set_extra_state(self, state: tuple[int, int]) -> None:
        """Restore the counters."""
        self.steps, self.queued = state

    def forward(self, images: Tensor) -> Outcome:
        z = unit(self.project(self.head, self.encode(self.render(images), len(images))))
        weight, length = self.prototypes.weight, self.queue.shape[1]
        weight.data.copy_(unit(weight.data))
        prototypes = weight.detach() if self.steps < self.frozen_steps else weight
        with autocast(images.device, "float32"):
            scores = list(z @ prototypes.T)
            queued = list(self.queue @ weight.detach().T) if self.queued >= length else None
            loss = self.criterion(scores[:2], scores[2:], queued)[0]
        self._arriving = 0
        if self.steps >= self.queue_start:
            self.queue.copy_(torch.cat([z[:2].detach(), self.queue], dim=1)[:, :length])
            self._arriving = len(images)
        return Outcome(loss, unit(z.detach().mean(dim=0)), {"swav": loss})
