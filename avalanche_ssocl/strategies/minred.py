"""MinRed (Purushwalkam et al. 2022)."""

from dataclasses import replace

from torch import nn

from avalanche_ssocl.models import Encoder, ResNet18
from avalanche_ssocl.models.preprocessing import IMAGENET
from avalanche_ssocl.objectives import Objective, SimSiam
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.views import Recipe, Views, recipes


class MinRedStrategy(SelfSupervisedStrategy):
    """SimSiam with 40 updates for each stream batch from a cosine-diversity buffer.

    The rate is constant, as a stream has no known end. See `SelfSupervisedStrategy`.
    """

    default_rehearsals = 40
    default_lr = 0.05
    pretrained_lr = 0.01
    statistics = IMAGENET

    def make_model(self, size: int) -> nn.Module:
        return ResNet18.for_size(size, zero_init_residual=True)

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        return [replace(recipe, count=self.n_views) for recipe in recipes.moco(encoder.size)]

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return SimSiam(encoder, views)
