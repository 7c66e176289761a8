"""Barlow Twins (Zbontar et al. 2021)."""

from lightly.loss import BarlowTwinsLoss

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import mlp
from avalanche_ssocl.objectives.two_views import TwoViews
from avalanche_ssocl.views import Views

OFF_DIAGONAL_WEIGHT = 0.0051
"""The paper's lambda."""


class BarlowTwins(TwoViews):
    """Pushes the cross-correlation of two views towards the identity."""

    def __init__(self, encoder: Encoder, views: Views, width: int = 8192) -> None:
        head = mlp([encoder.dim, width, width, width], bias=False)
        super().__init__(encoder, views, BarlowTwinsLoss(OFF_DIAGONAL_WEIGHT), head)
