"""EMP-SSL (Tong et al. 2023), as Imai et al.'s baseline."""

from collections.abc import Sequence
from typing import Any

from avalanche_ssocl.losses import InvarianceLoss, TCRLoss, tcr
from avalanche_ssocl.objectives import multicrop
from avalanche_ssocl.strategies.self_supervised import LR, REHEARSALS
from avalanche_ssocl.strategies.ssocl import PatchStrategy
from avalanche_ssocl.views import recipes


class EMPSSLStrategy(PatchStrategy):
    """`SSOCLStrategy` with an invariance term in place of the contrastive one."""

    def __init__(
        self,
        *,
        rehearsals: float = REHEARSALS,
        n_views: int = recipes.PATCHES,
        lr: float = LR,
        weight: float = multicrop.WEIGHT,
        eps_squared: float = tcr.EPS_SQUARED,
        head_widths: Sequence[int] = multicrop.WIDTHS,
        **shared: Any,
    ) -> None:
        super().__init__(rehearsals=rehearsals, n_views=n_views, lr=lr, **shared)
        self.terms = {"invariance": (weight, InvarianceLoss()), "tcr": (1.0, TCRLoss(eps_squared))}
        self.head_widths = head_widths
