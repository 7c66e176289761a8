"""SSOCL (Imai et al. 2024)."""

import torch
from torch import nn

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import MultiCrop, Objective
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.views import Recipe, Views, recipes


class SSOCLStrategy(SelfSupervisedStrategy):
    """Imai et al.'s method with their settings. See `SelfSupervisedStrategy` for the arguments.

    Twenty crops of each image, MCC and TCR losses, clipped LARS, and three updates for each stream
    batch from a cosine-diversity buffer of 1,024 images.
    """

    default_views = 20

    def make_recipes(self, encoder: Encoder) -> list[Recipe]:
        return recipes.patches(encoder.size, self.n_views)

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        return MultiCrop(encoder, views)

    def default_optimizer(self, parameters: list[nn.Parameter], lr: float) -> torch.optim.Optimizer:
        return LARS(parameters, lr)
