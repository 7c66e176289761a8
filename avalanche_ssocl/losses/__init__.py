"""Losses on plain tensors. They normalise their input and compute in float32 or better."""

from avalanche_ssocl.losses.empssl import InvarianceLoss
from avalanche_ssocl.losses.mcc import MCCLoss
from avalanche_ssocl.losses.neighbours import NeighbourLoss
from avalanche_ssocl.losses.scale import ForgettingLoss, PseudoSupervisedLoss
from avalanche_ssocl.losses.simclr import SimCLRLoss
from avalanche_ssocl.losses.tcr import TCRLoss

__all__ = [
    "ForgettingLoss",
    "InvarianceLoss",
    "MCCLoss",
    "NeighbourLoss",
    "PseudoSupervisedLoss",
    "SimCLRLoss",
    "TCRLoss",
]
