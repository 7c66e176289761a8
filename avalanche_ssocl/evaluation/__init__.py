"""Metrics for Avalanche's evaluator. Labels are used here and nowhere in a label-free learner."""

from avalanche_ssocl.evaluation.accuracy import (
    KNNAccuracy,
    LinearAccuracy,
    OnlineAccuracy,
    SmallBankAccuracy,
)
from avalanche_ssocl.evaluation.csv_logger import MetricsCSVLogger
from avalanche_ssocl.evaluation.defaults import (
    default_evaluator,
    diagnostic_metrics,
    make_evaluator,
)
from avalanche_ssocl.evaluation.diagnostics import (
    BufferContents,
    EffectiveRank,
    GradientSimilarity,
    LossTerms,
)
from avalanche_ssocl.evaluation.forgetting import OnlineForgetting
from avalanche_ssocl.learning.probe import KNNProbe

__all__ = [
    "BufferContents",
    "EffectiveRank",
    "GradientSimilarity",
    "KNNAccuracy",
    "KNNProbe",
    "LinearAccuracy",
    "LossTerms",
    "MetricsCSVLogger",
    "OnlineAccuracy",
    "OnlineForgetting",
    "SmallBankAccuracy",
    "default_evaluator",
    "diagnostic_metrics",
    "make_evaluator",
]
