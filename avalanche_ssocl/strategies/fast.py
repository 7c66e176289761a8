"""Our own recipe: the most accuracy for the least time.

Its numbers were tuned on 5,000 images held out of CIFAR-10's training set.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from avalanche_ssocl.losses import MCCLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import MultiCrop, Objective
from avalanche_ssocl.optim import Muon, muon
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.strategies.settings import Depends
from avalanche_ssocl.views import Recipe, Views

FRESH_SHARE = 0.14
REPLAY_SHARE = 0.42
"""An update's new and replayed images, as shares of the stream batch."""
LEAST_BATCH = 50
"""Smaller stream batches replay as many images as this one, to have enough to contrast with."""
LEAST_VIEW = 14
"""Views are half the image's side, unless that leaves fewer pixels than this."""
JITTER = (0.5, 0.5, 0.5, 0.1)
GREY_P = 0.3


class FastSSOCLStrategy(SelfSupervisedStrategy):
    """MCC on a few half-size views, with `FastNet`, `Muon` and a reservoir.

    ``rehearsals`` scales the compute. See `SelfSupervisedStrategy` for the other arguments.

    Args:
        replay_size: By default 42 for each 100 stream images, or all 100 in ``"buffer-only"``.
        fresh: By default 14 for each 100.
        temperature: MCC's tau.
        head_widths: The layers of the projection head.
    """

    for_protocol: ClassVar[dict[str, Any]] = {"replay_size": None}

    def __init__(
        self,
        *,
        backbone: str = "fastnet",
        train_mb_size: int = 100,
        rehearsals: float | Depends[float] = Depends(4, pretrained=1),
        n_views: int = 3,
        buffer: Any = "reservoir",
        mode: str = "stream+replay",
        replay_size: int | None = None,
        fresh: int | None = None,
        lr: float | Depends[float] = Depends(muon.LR, pretrained=0.0001),
        head_lr: float = muon.LR,
        temperature: float = 0.18,
        head_widths: Sequence[int] = (512, 128),
        average_decay: float = 0.99,
        readout: bool | str = "auto",
        gentle: bool | Depends[bool] = Depends(False, pretrained=True),
        **shared: Any,
    ) -> None:
        if replay_size is None and mode != "buffer-only":
            replay_size = round(REPLAY_SHARE * max(train_mb_size, LEAST_BATCH))
        if fresh is None:
            fresh = max(1, round(FRESH_SHARE * train_mb_size))
        super().__init__(
            backbone=backbone,
            train_mb_size=train_mb_size,
            rehearsals=rehearsals,
            n_views=n_views,
            buffer=buffer,
            mode=mode,
            replay_size=replay_size,
            fresh=fresh,
            lr=lr,
            head_lr=head_lr,
            average_decay=average_decay,
            readout=readout,
            gentle=gentle,
            **shared,
        )
        self.terms = {"mcc": (1.0, MCCLoss(temperature))}
        self.head_widths = head_widths

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        half = encoder.size // 2
        size = half if half >= LEAST_VIEW and encoder.accepts(half) else encoder.size
        return [Recipe(self.n_views, size, jitter=JITTER, grey_p=GREY_P)]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return MultiCrop(encoder, views, self.terms, self.head_widths)

    def default_optimizer(self, parameters: list[Any], lr: float) -> torch.optim.Optimizer:
        return Muon(parameters, lr, bfloat16=self.precision == "bfloat16")
