"""Replay with a two-view loss, as Cignoni et al. 2025 run it."""

from typing import Any, ClassVar

from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import SimSiamPredictionHead, SimSiamProjectionHead
from torch import nn

from avalanche_ssocl.losses import SimCLRLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.objectives import Objective, TwoViews
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.views import Views


class ReplayStrategy(SelfSupervisedStrategy):
    """Each stream batch is joined to a uniform draw from the buffer, which may be ``"none"``.

    See `SelfSupervisedStrategy` for the other arguments.

    Args:
        loss: ``"simclr"``, ``"simsiam"`` or ``"byol"``.
        lr: By default 0.01 for SimCLR, and 0.03 for the others.
        temperature: SimCLR's.
        teacher_momentum: BYOL's.
        head_widths: The projection head's hidden layers, and its output. A predictor has the same.
    """

    rates: ClassVar[dict[str, float]] = {"simclr": 0.01, "simsiam": 0.03, "byol": 0.03}
    """Cignoni et al.'s at their low cost. They do not run BYOL, which takes SimSiam's."""

    def __init__(
        self,
        *,
        loss: str = "simclr",
        rehearsals: float = 1,
        buffer: Any = "reservoir",
        mode: str = "stream+replay",
        lr: float | None = None,
        temperature: float = 0.5,
        teacher_momentum: float = 0.99,
        head_widths: tuple[int, int] = (512, 2048),
        statistics: str = "imagenet",
        **shared: Any,
    ) -> None:
        self.loss_name = one_of("loss", loss, self.rates)
        if shared.get("optimizer") is None or lr is not None:
            shared["lr"] = self.rates[loss] if lr is None else lr
        super().__init__(
            rehearsals=rehearsals, buffer=buffer, mode=mode, statistics=statistics, **shared
        )
        self.temperature = temperature
        self.teacher_momentum = teacher_momentum
        self.head_widths = head_widths

    def make_model(self, size: int) -> nn.Module:
        return named_backbone(self.backbone, size, self.seed, zero_init_residual=True)

    def two_views(self, encoder: Encoder, views: Views) -> dict[str, Any]:
        """The arguments of `TwoViews` for the chosen loss."""
        hidden, width = self.head_widths
        head = SimSiamProjectionHead(encoder.dim, hidden, width)
        parts = {"encoder": encoder, "views": views, "head": head}
        if self.loss_name == "simclr":
            return parts | {"loss": SimCLRLoss(self.temperature)}
        parts["loss"] = NegativeCosineSimilarity()
        parts["predictor"] = SimSiamPredictionHead(width, hidden, width)
        parts["teacher_momentum"] = self.teacher_momentum if self.loss_name == "byol" else None
        return parts

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return TwoViews(**self.two_views(encoder, views))
