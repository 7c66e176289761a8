"""SCALE (Yu et al. 2023)."""

from dataclasses import replace

from torch import nn

from avalanche_ssocl.models import Encoder, ResNet18
from avalanche_ssocl.models.preprocessing import IMAGENET
from avalanche_ssocl.objectives import SCALE, Objective
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.views import Recipe, Views, recipes


class SCALEStrategy(SelfSupervisedStrategy):
    """Twenty updates on each stream batch plus a memory draw, with part-and-select memory.

    As in the authors' code, the ResNet keeps its 7x7 stem on small images. Normalisation uses
    fixed constants, since a stream's statistics lie in the future. See `SelfSupervisedStrategy`.
    """

    default_rehearsals = 20
    default_buffer = "psa"
    default_mode = "stream+replay"
    default_lr = pretrained_lr = 0.03
    statistics = IMAGENET

    def make_model(self, size: int) -> nn.Module:
        return ResNet18(small_stem=False)

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        return [replace(recipe, count=self.n_views) for recipe in recipes.scale(encoder.size)]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return SCALE(encoder, views)
