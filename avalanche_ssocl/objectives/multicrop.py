"""The objective of SSOCL and EMP-SSL."""

import math
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from avalanche_ssocl.losses import MCCLoss, TCRLoss
from avalanche_ssocl.losses.base import unit
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome, mlp
from avalanche_ssocl.views import Views

Terms = Mapping[str, tuple[float, nn.Module]]
"""Losses on a ``(views, batch, dim)`` tensor, by name, each with its weight."""

_USUAL_BATCH = 100
_LEAST_CHALLENGE = 0.15
"""The share of the chance loss that noise should score. At 0.07, ten views give 0.16."""


class MultiCrop(Objective):
    """A weighted sum of losses on many crops, which share their batch-norm statistics.

    Args:
        terms: By default Imai et al.'s, 200 times `MCCLoss` plus `TCRLoss`.
        widths: The layers of the projection head.
    """

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        terms: Terms | None = None,
        widths: Sequence[int] = (4096, 4096, 1024),
    ) -> None:
        super().__init__(encoder, views, mlp([encoder.dim, *widths]))
        terms = terms or {"mcc": (200.0, MCCLoss()), "tcr": (1.0, TCRLoss())}
        self.weights = {name: weight for name, (weight, _) in terms.items()}
        self.losses = nn.ModuleDict({name: loss for name, (_, loss) in terms.items()})

    def prepare(self, batch: int, device: torch.device, precision: str) -> nn.Module:
        runner = super().prepare(batch, device, precision)
        views = sum(count for count, _ in self.views.shapes(self.encoder.size))
        least = _LEAST_CHALLENGE * math.log(_USUAL_BATCH)
        for loss in self.losses.values():
            if isinstance(loss, MCCLoss) and loss.of_noise(views, _USUAL_BATCH) < least:
                warnings.warn(
                    f"with {views} views at temperature {loss.temperature}, pure noise nearly"
                    " solves the MCC loss, so little will be learned: use more views (the"
                    " paper has 20) or a higher temperature",
                    stacklevel=2,
                )
        return runner

    def forward(self, images: Tensor) -> Outcome:
        z = unit(self.project(self.head, self.encode(self.render(images), len(images))))
        terms = {name: loss(z) for name, loss in self.losses.items()}
        total = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
        return Outcome(total, unit(z.detach().mean(dim=0)), terms)
