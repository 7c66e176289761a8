"""Heads that read labels off features."""

from avalanche_ssocl.heads.base import OnlineHead
from avalanche_ssocl.heads.knn import knn_scores
from avalanche_ssocl.heads.linear import fit_linear_probe, solve_linear_probe
from avalanche_ssocl.heads.quantiser import Quantiser
from avalanche_ssocl.heads.remind import REMIND
from avalanche_ssocl.heads.ridge import RandomRidge
from avalanche_ssocl.heads.slda import SLDA
from avalanche_ssocl.heads.softmax import OnlineSoftmax

__all__ = [
    "REMIND",
    "SLDA",
    "OnlineHead",
    "OnlineSoftmax",
    "Quantiser",
    "RandomRidge",
    "fit_linear_probe",
    "knn_scores",
    "solve_linear_probe",
]
