"""SSOCL (Imai et al. 2024)."""

from collections.abc import Sequence
from typing import Any

import torch

from avalanche_ssocl.buffers import cosine
from avalanche_ssocl.losses import MCCLoss, TCRLoss, mcc, tcr
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import MultiCrop, Objective, multicrop
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.strategies.self_supervised import (
    LR,
    MEM_SIZE,
    REHEARSALS,
    SelfSupervisedStrategy,
)
from avalanche_ssocl.views import Recipe, Views, recipes


class PatchStrategy(SelfSupervisedStrategy):
    """What SSOCL and EMP-SSL share: quarter-area patches, `MultiCrop` and clipped LARS."""

    terms: multicrop.Terms
    head_widths: Sequence[int]

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        return recipes.patches(encoder.size, self.n_views)

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return MultiCrop(encoder, views, self.terms, self.head_widths)

    def default_optimizer(self, parameters: list[Any], lr: float) -> torch.optim.Optimizer:
        return LARS(parameters, lr)


class SSOCLStrategy(PatchStrategy):
    """Imai et al.'s method with their settings. See `SelfSupervisedStrategy` for other arguments.

    Many crops of each image, the MCC and TCR losses, clipped LARS, and a few updates for each
    stream batch from a cosine-diversity buffer.

    Args:
        temperature: MCC's tau.
        weight: Lambda, MCC's weight beside TCR.
        eps_squared: TCR's distortion.
        head_widths: The layers of the projection head.
        mcc_as_printed: Use the paper's Eq. 3 rather than its code; see `MCCLoss`.
    """

    def __init__(
        self,
        *,
        rehearsals: float = REHEARSALS,
        n_views: int = recipes.PATCHES,
        mem_size: int = MEM_SIZE,
        buffer_momentum: float = cosine.MOMENTUM,
        replay_size: int | None = None,
        lr: float = LR,
        temperature: float = mcc.TEMPERATURE,
        weight: float = multicrop.WEIGHT,
        eps_squared: float = tcr.EPS_SQUARED,
        head_widths: Sequence[int] = multicrop.WIDTHS,
        mcc_as_printed: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(
            rehearsals=rehearsals,
            n_views=n_views,
            mem_size=mem_size,
            buffer_momentum=buffer_momentum,
            replay_size=replay_size,
            lr=lr,
            **shared,
        )
        contrast = MCCLoss(temperature, mcc_as_printed)
        self.terms = {"mcc": (weight, contrast), "tcr": (1.0, TCRLoss(eps_squared))}
        self.head_widths = head_widths
