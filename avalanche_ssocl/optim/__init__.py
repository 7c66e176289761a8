"""Optimisers, and the guard that keeps a non-finite update out."""

from avalanche_ssocl.optim.guard import UpdateGuard
from avalanche_ssocl.optim.lars import LARS
from avalanche_ssocl.optim.muon import Muon

__all__ = ["LARS", "Muon", "UpdateGuard"]
