"""Ready-made evaluators."""

from typing import Any

from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.logging import BaseLogger, InteractiveLogger
from avalanche.training.plugins import EvaluationPlugin

from avalanche_ssocl.evaluation.accuracy import OnlineAccuracy
from avalanche_ssocl.evaluation.diagnostics import (
    BufferContents,
    EffectiveRank,
    GradientSimilarity,
    LossTerms,
)
from avalanche_ssocl.evaluation.forgetting import OnlineForgetting
from avalanche_ssocl.runtime import distributed


def make_evaluator(*metrics: Any, loggers: list[BaseLogger] | None = None) -> EvaluationPlugin:
    """An evaluator that keeps only the latest values. Without loggers it is silent."""
    if not loggers and distributed.rank() == 0:
        loggers = [BaseLogger()]  # It does nothing, but without one Avalanche warns.
    return EvaluationPlugin(*metrics, loggers=loggers, collect_all=False)


def default_evaluator() -> EvaluationPlugin:
    """Avalanche's ``Top1_Acc`` on each test experience and stream, printed by the first rank."""
    loggers = [InteractiveLogger()] if distributed.rank() == 0 else None
    return make_evaluator(accuracy_metrics(experience=True, stream=True), loggers=loggers)


def diagnostic_metrics(gradients: bool = True) -> list[PluginMetric]:
    """All of our metrics for a self-supervised run. ``gradients`` keeps a copy of the gradient."""
    metrics = [OnlineAccuracy(per_class=True), OnlineForgetting(), LossTerms(), EffectiveRank()]
    return [*metrics, BufferContents(), *([GradientSimilarity()] if gradients else [])]
