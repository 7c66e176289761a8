"""LUMP (Madaan et al. 2022), as Cignoni et al. 2025 run it."""

from typing import Any, ClassVar

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import Objective
from avalanche_ssocl.objectives.cla import Mixed
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.strategies.replay import ReplayStrategy
from avalanche_ssocl.views import Views


class LUMPStrategy(ReplayStrategy):
    """Learns from blends of new and replayed images. See `Mixed` and `ReplayStrategy`."""

    for_protocol: ClassVar[dict[str, Any]] = {"replay_size": None}  # One for each new image.

    def __init__(self, *, rehearsals: float = 3, alpha: float = 0.4, **shared: Any) -> None:
        at_least(1e-3, alpha=alpha)
        super().__init__(rehearsals=rehearsals, **shared)
        if self.rehearsal.mode != "stream+replay":
            raise ValueError("LUMP blends new images with old ones: its mode is 'stream+replay'")
        self.alpha = alpha

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return Mixed(self.alpha, **self.two_views(encoder, views))
