"""MinRed (Purushwalkam et al. 2022), and SimSiam without a memory."""

from typing import Any, ClassVar

from torch import nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.backbones import named_backbone
from avalanche_ssocl.objectives import Objective, SimSiam
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.strategies.settings import Depends, choose
from avalanche_ssocl.views import Recipe, Views


class MinRedStrategy(SelfSupervisedStrategy):
    """SimSiam with 40 updates for each stream batch from a cosine-diversity buffer.

    The defaults are from MinRed's code, and on small images from Imai et al.'s CIFAR code. The rate
    is constant, as a stream has no known end. See `SelfSupervisedStrategy` for other arguments.

    Args:
        head_width: Of the projection head's three layers.
        predictor_width: Of the predictor's bottleneck.
        blur_p: The share of views that are blurred.
        zero_init_residual: See `ResNet18`.
    """

    def __init__(
        self,
        *,
        rehearsals: float = 40,
        lr: float | Depends[float] = Depends(0.05, small=0.01, pretrained=0.01),
        head_width: int | Depends[int] = Depends(512, small=2048),
        predictor_width: int | Depends[int] = Depends(128, small=512),
        blur_p: float | Depends[float] = Depends(0.5, small=0.0),
        zero_init_residual: bool | Depends[bool] = Depends(True, small=False),
        statistics: str = "imagenet",
        **shared: Any,
    ) -> None:
        super().__init__(rehearsals=rehearsals, lr=lr, statistics=statistics, **shared)
        self.head_width = head_width
        self.predictor_width = predictor_width
        self.blur_p = blur_p
        self.zero_init_residual = zero_init_residual

    def make_model(self, size: int) -> nn.Module:
        zero = choose(self.zero_init_residual, size)
        return named_backbone(self.backbone, size, self.seed, zero_init_residual=zero)

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        return [Recipe(self.n_views, encoder.size, blur_p=self.resolve(self.blur_p))]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        widths = self.resolve(self.head_width), self.resolve(self.predictor_width)
        return SimSiam(encoder, views, *widths)


class SimSiamStrategy(MinRedStrategy):
    """SimSiam with no memory: each batch is learned once, as in offline training."""

    for_protocol: ClassVar[dict[str, Any]] = {"mem_size": None, "replay_size": None}

    def __init__(
        self,
        *,
        train_mb_size: int = 100,
        rehearsals: float = 1,
        buffer: Any = "fifo",
        mem_size: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(
            train_mb_size=train_mb_size,
            rehearsals=rehearsals,
            buffer=buffer,
            mem_size=mem_size or train_mb_size,
            **shared,
        )
