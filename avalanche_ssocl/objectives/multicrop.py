"""The objective of SSOCL and EMP-SSL."""

import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from avalanche_ssocl.losses import MCCLoss, TCRLoss
from avalanche_ssocl.losses.base import MultiViewLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome, mlp
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.views import Views

Terms = Mapping[str, tuple[float, nn.Module]]
"""Losses by name, each with its weight."""

WEIGHT = 200.0
"""Imai et al.'s lambda: the weight of the contrastive or invariance term beside the coding rate."""
WIDTHS = (4096, 4096, 1024)

_USUAL_BATCH = 100
_LEAST_CHALLENGE = 0.15
"""The share of the chance loss that noise should score. At 0.07, ten views give 0.16."""


def _takes_two_views(loss: nn.Module) -> bool:
    """Whether ``loss`` is called as Lightly's are, with one tensor for each of two views."""
    parameters = inspect.signature(loss.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return sum(p.default is p.empty for p in named) == 2


class MultiCrop(Objective):
    """A weighted sum of losses on many crops, which share their batch-norm statistics.

    Args:
        terms: By default Imai et al.'s, 200 times `MCCLoss` plus `TCRLoss`. A loss gets the raw
            ``(views, batch, dim)`` projections. One that takes two ``(batch, dim)`` tensors is
            averaged over all pairs of views.
        widths: The layers of the projection head.
        head: A projection head of your own, in place of that.
    """

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        terms: Terms | None = None,
        widths: Sequence[int] = WIDTHS,
        head: nn.Module | None = None,
    ) -> None:
        super().__init__(encoder, views, mlp([encoder.dim, *widths]) if head is None else head)
        terms = terms or {"mcc": (WEIGHT, MCCLoss()), "tcr": (1.0, TCRLoss())}
        self.weights = {name: weight for name, (weight, _) in terms.items()}
        self.losses = nn.ModuleDict({name: loss for name, (_, loss) in terms.items()})

    def check_views(self, count: int) -> None:
        super().check_views(count)
        least = _LEAST_CHALLENGE * math.log(_USUAL_BATCH)
        for loss in self.losses.values():
            if isinstance(loss, MCCLoss) and loss.of_noise(count, _USUAL_BATCH) < least:
                warnings.warn(
                    f"with {count} views at temperature {loss.temperature}, pure noise nearly"
                    " solves the MCC loss, so little will be learned: use more views (the"
                    " paper has 20) or a higher temperature",
                    stacklevel=2,
                )

    def forward(self, images: Tensor) -> Outcome:
        return self.outcome(self.projections(images))

    def projections(self, images: Tensor) -> Tensor:
        """The raw ``(views, batch, dim)`` projections of new views of ``images``."""
        return self.project(self.head, self.encode(self.render(images), len(images)))

    def outcome(self, raw: Tensor) -> Outcome:
        """The weighted sum of the losses on those."""
        z = unit(raw)
        terms = {}
        with autocast(raw.device, "float32"):
            for name, loss in self.losses.items():
                if isinstance(loss, MultiViewLoss):  # These work on unit vectors in any case.
                    terms[name] = loss(z)
                elif _takes_two_views(loss):
                    pairs = combinations(raw.float(), 2)
                    terms[name] = torch.stack([loss(*pair) for pair in pairs]).mean()
                else:
                    terms[name] = loss(raw.float())
        total = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
        return Outcome(total, unit(z.detach().mean(dim=0)), terms)
