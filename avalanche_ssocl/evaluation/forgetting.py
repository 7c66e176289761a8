"""Forgetting that is right on online streams.

Avalanche's metrics take the number of a training experience to name a test experience. On an online
stream it counts batches, so they give a wrong value.
"""

from typing import Any

from avalanche.benchmarks.scenarios import OnlineCLExperience
from avalanche.evaluation.metric_results import MetricValue
from avalanche.evaluation.metrics import (
    acc_matrix,
    accuracy,
    cumulative_accuracies,
    forgetting_bwt,
    forward_transfer,
    mean_scores,
    topk_acc,
)

from avalanche_ssocl.evaluation.base import ClassAccuracyMetric, batch_tasks
from avalanche_ssocl.heads.tasks import class_keys

_STOCK_BWT = (forgetting_bwt.ExperienceBWT, forgetting_bwt.StreamBWT)
_STOCK_FORGETTING = (forgetting_bwt.ExperienceForgetting, forgetting_bwt.StreamForgetting)
_NEED_BOUNDARIES = (
    acc_matrix.AccuracyMatrixPluginMetric,
    accuracy.TrainedExperienceAccuracy,
    cumulative_accuracies.CumulativeAccuracyPluginMetric,
    cumulative_accuracies.CumulativeForgettingPluginMetric,
    forward_transfer.GenericExperienceForwardTransfer,
    mean_scores.MeanScoresEvalPluginMetric,
    topk_acc.TrainedExperienceTopkAccuracy,
)


class OnlineForgetting(ClassAccuracyMetric):
    """A class's accuracy at the first evaluation after it last arrived, minus its accuracy now.

    ``ExperienceForgetting`` and ``StreamForgetting`` are the means over the classes of a test
    experience and of the test stream that have such an earlier evaluation. On class-incremental
    benchmarks with equal classes, they equal Avalanche's metrics of the same names.
    """

    name, sign = "Forgetting", 1
    saved = (*ClassAccuracyMetric.saved, "references")

    def __init__(self) -> None:
        super().__init__()
        self.references: dict[tuple[str, int], tuple[int, float]] = {}
        self.present: dict[int, None] = {}

    def _forgetting(self, strategy: Any, classes: Any) -> list[float]:
        stream, drops = strategy.experience.origin_stream.name, []
        for label in classes:
            evaluation, before = self.references.get((stream, label), (0, 0.0))
            if evaluation > self.seen.get(label, evaluation):
                drops.append(self.sign * (before - self.tally.accuracy(classes=[label])))
        return drops

    def before_training_exp(self, strategy: Any) -> None:
        """On Avalanche's own strategies too, keep a stock metric from overwriting our values."""
        if isinstance(strategy.experience, OnlineCLExperience):
            adapt_to_online_streams(strategy.evaluator)

    def before_eval_exp(self, strategy: Any) -> None:
        """Start collecting the experience's classes."""
        self.present = {}

    def after_eval_iteration(self, strategy: Any) -> None:
        """Count the batch."""
        super().after_eval_iteration(strategy)
        self.present |= dict.fromkeys(class_keys(strategy.mb_y, batch_tasks(strategy)).tolist())

    def after_eval_exp(self, strategy: Any) -> list[MetricValue]:
        """Emit the experience's forgetting."""
        drops = self._forgetting(strategy, self.present)
        name = f"Experience{self.name}/Exp{strategy.experience.current_experience:03}"
        return self.emit(strategy, {name: sum(drops) / len(drops)}) if drops else []

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit the stream's forgetting, and take a reference for classes that have just arrived."""
        if not self.tally.rows:
            return []
        drops = self._forgetting(strategy, self.tally.rows)
        for label in self.tally.rows.keys() & self.seen.keys():
            key = strategy.experience.origin_stream.name, label
            if self.references.get(key, (0, 0.0))[0] <= self.seen[label]:
                self.references[key] = self.evaluations, self.tally.accuracy(classes=[label])
        return self.emit(strategy, {f"Stream{self.name}": sum(drops) / len(drops)}) if drops else []


class OnlineBWT(OnlineForgetting):
    """``StreamBWT`` and ``ExperienceBWT``: backward transfer, which is minus the forgetting."""

    name, sign = "BWT", -1


def adapt_to_online_streams(evaluator: Any) -> None:
    """Put our forgetting and backward transfer in place of Avalanche's, and refuse its like."""
    kept, wanted = [], {}
    for metric in evaluator.metrics:
        if isinstance(metric, _NEED_BOUNDARIES):
            raise ValueError(
                f"{type(metric).__name__} needs task boundaries, and an online stream has none:"
                " use OnlineAccuracy and OnlineForgetting"
            )
        if isinstance(metric, _STOCK_FORGETTING):
            wanted[OnlineBWT if isinstance(metric, _STOCK_BWT) else OnlineForgetting] = True
        else:
            kept.append(metric)
    if wanted:
        present = {type(metric) for metric in kept}
        evaluator.metrics = kept + [kind() for kind in wanted if kind not in present]
