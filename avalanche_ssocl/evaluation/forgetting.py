"""Forgetting that is right on online streams, where Avalanche's reports 0."""

from typing import Any

from avalanche.evaluation.metric_results import MetricValue

from avalanche_ssocl.evaluation.base import ClassAccuracyMetric


class OnlineForgetting(ClassAccuracyMetric):
    """A class's accuracy at the first evaluation after it last arrived, minus its accuracy now.

    ``ExperienceForgetting`` and ``StreamForgetting`` are the means over the classes of a test
    experience and of the test stream that have such an earlier evaluation. On class-incremental
    benchmarks with equal classes, they equal Avalanche's metrics of the same names.
    """

    def __init__(self) -> None:
        super().__init__()
        self.references: dict[tuple[str, int], tuple[int, float]] = {}
        self.present: dict[int, None] = {}

    def _forgetting(self, strategy: Any, classes: Any) -> list[float]:
        stream, drops = strategy.experience.origin_stream.name, []
        for label in classes:
            evaluation, accuracy = self.references.get((stream, label), (0, 0.0))
            if evaluation > self.seen.get(label, evaluation):
                drops.append(accuracy - self.tally.accuracy(classes=[label]))
        return drops

    def before_eval_exp(self, strategy: Any) -> None:
        """Start collecting the experience's classes."""
        self.present = {}

    def after_eval_iteration(self, strategy: Any) -> None:
        """Count the batch."""
        super().after_eval_iteration(strategy)
        self.present |= dict.fromkeys(strategy.mb_y.tolist())

    def after_eval_exp(self, strategy: Any) -> list[MetricValue]:
        """Emit the experience's forgetting."""
        drops = self._forgetting(strategy, self.present)
        name = f"ExperienceForgetting/Exp{strategy.experience.current_experience:03}"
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
        return self.emit(strategy, {"StreamForgetting": sum(drops) / len(drops)}) if drops else []
