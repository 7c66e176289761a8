"""Continual latent alignment (Cignoni et al. 2025)."""

from typing import Any

from torch import Tensor

from avalanche_ssocl.buffers.targets import TargetBuffer
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import Objective
from avalanche_ssocl.objectives.cla import AlignedToStored, AlignedToTeacher
from avalanche_ssocl.strategies.replay import ReplayStrategy
from avalanche_ssocl.views import Views

# These are the authors' values at their low cost.
RATES = {"simclr": 0.03, "simsiam": 0.2, "byol": 0.2}
WEIGHT = 0.3
TEACHER_SIMCLR_WEIGHT = 0.1


class CLAEStrategy(ReplayStrategy):
    """Replay from a FIFO, aligned with a moving average of the network.

    See `AlignedToTeacher` and `ReplayStrategy`.

    Args:
        lr: By default 0.03 for SimCLR, and 0.2 for the others.
        weight: Omega, the alignment's weight. By default 0.1 for SimCLR, and 0.3 for the others.
        momentum: The moving average's.
    """

    rates = RATES

    def __init__(
        self,
        *,
        loss: str = "simclr",
        buffer: Any = "fifo",
        lr: float | None = None,
        weight: float | None = None,
        momentum: float = 0.999,
        **shared: Any,
    ) -> None:
        super().__init__(loss=loss, buffer=buffer, lr=lr, **shared)
        usual = TEACHER_SIMCLR_WEIGHT if loss == "simclr" else WEIGHT
        self.weight = self.given_or("weight", weight, usual)
        self.momentum = momentum

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        parts = self.two_views(encoder, views)
        return AlignedToTeacher(self.momentum, weight=self.weight, widths=self.head_widths, **parts)


class CLARStrategy(ReplayStrategy):
    """Replay from a FIFO, aligned with the projections that were stored with its images.

    See `AlignedToStored` and `ReplayStrategy`.

    Args:
        lr: By default 0.03 for SimCLR, and 0.2 for the others.
        weight: Omega, the alignment's weight.
    """

    rates = RATES

    def __init__(
        self,
        *,
        loss: str = "simclr",
        buffer: str = "fifo",
        lr: float | None = None,
        weight: float = WEIGHT,
        **shared: Any,
    ) -> None:
        if buffer != "fifo":
            raise ValueError("CLA-R stores projections in a buffer of its own, which is a 'fifo'")
        super().__init__(loss=loss, buffer=buffer, lr=lr, **shared)
        self.store = TargetBuffer(self.rehearsal.store.capacity, self.head_widths[1])
        self.rehearsal.store = self.store
        self.weight = weight

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return AlignedToStored(self.weight, self.head_widths, **self.two_views(encoder, views))

    def objective_inputs(self) -> tuple[Tensor, ...]:
        return self.mb_x, self.store.targets(self.rehearsal.drawn)
