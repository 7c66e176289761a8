"""SCALE (Yu et al. 2023)."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import nn

from avalanche_ssocl.losses.scale import TEMPERATURE, THRESHOLD
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.objectives import SCALE, Objective
from avalanche_ssocl.objectives.scale import FORGETTING_SHARE, WIDTHS
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.views import Views


class SCALEStrategy(SelfSupervisedStrategy):
    """Twenty updates on each stream batch plus a memory draw, with part-and-select memory.

    Normalisation uses fixed constants, since a stream's statistics lie in the future. See `SCALE`
    and `SelfSupervisedStrategy` for the other arguments.

    Args:
        threshold: The authors use 0.3 on a shuffled stream, and so does ``--order iid``.
        plain_stem: As in the authors' code, the ResNet keeps its 7x7 stem on small images.
    """

    for_order: ClassVar[dict[str, dict[str, Any]]] = {"iid": {"threshold": 0.3}}

    def __init__(
        self,
        *,
        rehearsals: float = 20,
        buffer: Any = "psa",
        mode: str = "stream+replay",
        lr: float = 0.03,
        threshold: float = THRESHOLD,
        temperature: float = TEMPERATURE,
        forgetting_share: float = FORGETTING_SHARE,
        head_widths: Sequence[int] = WIDTHS,
        plain_stem: bool = True,
        statistics: str = "imagenet",
        **shared: Any,
    ) -> None:
        super().__init__(
            rehearsals=rehearsals, buffer=buffer, mode=mode, lr=lr, statistics=statistics, **shared
        )
        self.threshold = threshold
        self.temperature = temperature
        self.forgetting_share = forgetting_share
        self.head_widths = head_widths
        self.plain_stem = plain_stem

    def make_model(self, size: int) -> nn.Module:
        small_stem = False if self.plain_stem else None
        return named_backbone(self.backbone, size, self.seed, small_stem)

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return SCALE(
            encoder,
            views,
            self.threshold,
            self.temperature,
            self.forgetting_share,
            self.head_widths,
        )
