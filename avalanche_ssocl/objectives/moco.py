"""MoCo-v2 (Chen et al. 2020)."""

import copy

import torch
import torch.nn.functional as F
from lightly.models.modules import MoCoProjectionHead
from lightly.models.utils import update_momentum
from torch import Tensor

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome
from avalanche_ssocl.runtime.device import autocast, send
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.views import Views

BATCH_NORM_GROUPS = 4


class MoCo(Objective):
    """A query must pick its own key out of a queue of earlier keys.

    The queue is ours, as Lightly's drops keys when it wraps and is missing from ``state_dict``.
    """

    queue: Tensor

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        queue_size: int = 65536,
        momentum: float = 0.999,
        temperature: float = 0.2,
    ) -> None:
        super().__init__(encoder, views, MoCoProjectionHead(encoder.dim, 512, 128))
        self.key_encoder = encoder.frozen_copy().train()
        self.key_head = copy.deepcopy(self.head).requires_grad_(False)
        self.momentum, self.temperature = momentum, temperature
        self.register_buffer("queue", unit(torch.randn(queue_size, 128)))
        self.after_step()  # The authors move the key network before each forward pass.

    @torch.no_grad()
    def after_step(self) -> None:
        update_momentum(self.encoder, self.key_encoder, self.momentum)
        update_momentum(self.head, self.key_head, self.momentum)

    def _shuffled_keys(self, views: Tensor) -> Tensor:
        """Stand in for shuffling across GPUs, which stops batch norm from giving the key away."""
        order = send(torch.randperm(len(views)), views.device)
        groups = views[order].tensor_split(max(1, min(BATCH_NORM_GROUPS, len(views) // 2)))
        keys = torch.cat([self.key_encoder.encode(group) for group in groups])
        return keys[order.argsort()]

    def forward(self, images: Tensor) -> Outcome:
        first, second, *_ = (view for group in self.render(images) for view in group.split(1))
        query = unit(self.head(self.encode([first], len(images))[0]))
        with torch.no_grad():
            h = self.encode([second], len(images), network=self._shuffled_keys)
            key = unit(self.key_head(h[0]))
        with autocast(images.device, "float32"):
            own = (query * key).sum(dim=1, keepdim=True)
            logits = torch.cat([own, query @ self.queue.T.clone()], dim=1) / self.temperature
            loss = -F.log_softmax(logits, dim=1)[:, 0].mean()
        self.queue.copy_(torch.cat([key, self.queue])[: len(self.queue)])
        return Outcome(loss, query.detach(), {"info_nce": loss})
