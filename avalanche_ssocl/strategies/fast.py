"""Our own recipe: the most accuracy for the least time.

Its numbers were tuned on 5,000 images held out of the training sets of CIFAR-10, CIFAR-100 and
GTSRB, and those of the patches on Tiny ImageNet's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from avalanche_ssocl.losses import MCCLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import MultiCrop, Objective, WithNeighbours
from avalanche_ssocl.optim import Muon, muon
from avalanche_ssocl.runtime.checks import at_least, one_of
from avalanche_ssocl.runtime.device import send
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.strategies.settings import Depends
from avalanche_ssocl.views import Recipe, Views

REPLAYED = 54
VIEWS = 3
LEAST_VIEW = 14
"""Views are half the image's side, unless that leaves fewer pixels than this."""
PATCHES = 7
PATCH_SIDE = 20 / 64
"""As a share of the image's. So many patches have about the pixels of the half-size views."""
PATCH_AREA = (0.04, 0.3)
"""Such crops show things at about the scale that they have in the whole image."""
JITTER = (0.5, 0.5, 0.5, 0.1)
GREY_P = 0.3
_SIDES = {"flip_p": 0.0}
_COLOURS = {"grey_p": 0.0, "jitter": (*JITTER[:2], 0.0, 0.0)}
_KEPT: dict[str, dict[str, Any]] = {
    "neither": {},
    "sides": _SIDES,
    "colours": _COLOURS,
    "both": _SIDES | _COLOURS,
}
"""What ``keep`` may be, with the changes that it makes to the views."""


class FastSSOCLStrategy(SelfSupervisedStrategy):
    """MCC and `NeighbourLoss` on a few half-size views, with `FastNet`, `Muon` and a reservoir.

    ``rehearsals`` scales the compute. See `SelfSupervisedStrategy` for the other arguments.

    Args:
        n_views: By default three, or seven with ``patches``.
        patches: Take small parts of the image as views. That suits photographs of 64 px or more,
            and harms classes that share their parts, such as traffic signs.
        temperature: MCC's tau.
        neighbour_weight: That of `NeighbourLoss`. Zero trains without the order of arrival.
        keep: What tells your classes apart, so that views must not change it: ``"sides"`` for
            left and right, ``"colours"`` or ``"both"``.
        head_widths: The layers of the projection head.
    """

    for_protocol: ClassVar[dict[str, Any]] = {"replay_size": REPLAYED}

    def __init__(
        self,
        *,
        backbone: str = "fastnet",
        rehearsals: float | Depends[float] = Depends(3, pretrained=1, per_images=100),
        by_images: bool = True,
        skip_repeats: bool = True,
        n_views: int | None = None,
        patches: bool = False,
        buffer: Any = "reservoir",
        mode: str = "stream+replay",
        replay_size: int | None = REPLAYED,
        fresh: int | None = 20,
        lr: float | Depends[float] = Depends(muon.LR, pretrained=0.0001),
        head_lr: float = muon.LR,
        temperature: float = 0.18,
        neighbour_weight: float | Depends[float] = Depends(0.5, pretrained=0.0),
        keep: str = "neither",
        head_widths: Sequence[int] = (1024, 128),
        average_decay: float = 0.99,
        readout: bool | str = "auto",
        gentle: bool | Depends[bool] = Depends(False, pretrained=True),
        **shared: Any,
    ) -> None:
        if not isinstance(neighbour_weight, Depends):
            at_least(0, neighbour_weight=neighbour_weight)
        super().__init__(
            backbone=backbone,
            rehearsals=rehearsals,
            by_images=by_images,
            skip_repeats=skip_repeats,
            n_views=self.given_or("n_views", n_views, PATCHES if patches else VIEWS),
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
        self.neighbour_weight = neighbour_weight
        self.keep = one_of("keep", keep, _KEPT)
        self.head_widths = head_widths
        self.patches = patches

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        recipe = Recipe(self.n_views, encoder.size // 2, jitter=JITTER, grey_p=GREY_P)
        if self.patches:
            side = max(LEAST_VIEW, round(PATCH_SIDE * encoder.size))
            recipe = replace(recipe, size=side, area=PATCH_AREA)
        if recipe.size < LEAST_VIEW or not encoder.accepts(recipe.size):
            recipe = replace(recipe, size=encoder.size)
        return [replace(recipe, **_KEPT[self.keep])]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        weight = self.resolve(self.neighbour_weight)
        self.rehearsal.in_pairs = weight > 0  # So that each replayed image has a neighbour.
        if not weight:
            return MultiCrop(encoder, views, self.terms, self.head_widths)
        return WithNeighbours(encoder, views, self.terms, self.head_widths, weight)

    def objective_inputs(self) -> tuple[Tensor, ...]:
        if not isinstance(self.objective, WithNeighbours):
            return (self.mb_x,)
        return self.mb_x, send(self.rehearsal.store.ids[self.rehearsal.drawn], self.device)

    def default_optimizer(self, parameters: list[Any], lr: float) -> torch.optim.Optimizer:
        return Muon(parameters, lr, bfloat16=self.precision == "bfloat16")
