"""Objectives: an encoder, views, a head and a loss. Each trains online or offline."""

from avalanche_ssocl.objectives.barlow_twins import BarlowTwins
from avalanche_ssocl.objectives.base import Objective, Outcome
from avalanche_ssocl.objectives.moco import MoCo
from avalanche_ssocl.objectives.multicrop import MultiCrop
from avalanche_ssocl.objectives.neighbours import WithNeighbours
from avalanche_ssocl.objectives.scale import SCALE
from avalanche_ssocl.objectives.simsiam import SimSiam
from avalanche_ssocl.objectives.supervised import Supervised
from avalanche_ssocl.objectives.swav import SwAV
from avalanche_ssocl.objectives.teacher import MomentumTeacher
from avalanche_ssocl.objectives.two_views import TwoViews

__all__ = [
    "SCALE",
    "BarlowTwins",
    "MoCo",
    "MomentumTeacher",
    "MultiCrop",
    "Objective",
    "Outcome",
    "SimSiam",
    "Supervised",
    "SwAV",
    "TwoViews",
    "WithNeighbours",
]
