"""Offline pre-training on the first classes of a dataset (Gallardo et al. 2021)."""

from avalanche_ssocl.pretraining.api import pretrain
from avalanche_ssocl.pretraining.methods import METHODS

__all__ = ["METHODS", "pretrain"]
