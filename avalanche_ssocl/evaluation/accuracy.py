"""Accuracy on online streams."""

from typing import Any

import torch
from avalanche.evaluation.metric_results import MetricValue

from avalanche_ssocl.evaluation.base import (
    ClassAccuracyMetric,
    StreamMetric,
    batch_tasks,
)
from avalanche_ssocl.heads import knn
from avalanche_ssocl.heads.tally import ClassTally
from avalanche_ssocl.heads.tasks import MOST_CLASSES, share_labels
from avalanche_ssocl.learning.linear_probe import LinearProbe
from avalanche_ssocl.learning.probe import KNNProbe
from avalanche_ssocl.learning.roles import LabelFree, SinglePass
from avalanche_ssocl.models import Features
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.models.taps import Tap


class OnlineAccuracy(ClassAccuracyMetric):
    """Top-1 and top-5 of the strategy's output, on all classes and on those seen so far.

    Emits ``Top1``, ``Top5``, ``Top1_Seen``, ``Top5_Seen``, and ``Top1_Mean``, the mean over every
    evaluation since training began.

    Args:
        per_class: Also emit ``Top1_Class/LABEL``, or ``Top1_Class/Task001/LABEL`` if tasks share
            label numbers.
    """

    saved = (*ClassAccuracyMetric.saved, "totals")

    def __init__(self, per_class: bool = False) -> None:
        super().__init__()
        self.per_class = per_class
        self.totals: dict[str, tuple[float, int]] = {}

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit the values."""
        tally = self.tally
        if not tally.rows:
            return []
        values = {"Top1": tally.accuracy(), "Top5": tally.accuracy(top5=True)}
        if self.seen.keys() & tally.rows.keys():
            values["Top1_Seen"] = tally.accuracy(classes=self.seen)
            values["Top5_Seen"] = tally.accuracy(top5=True, classes=self.seen)
        if strategy.clock.train_iterations:
            stream = strategy.experience.origin_stream.name
            total, count = self.totals.get(stream, (0.0, 0))
            self.totals[stream] = total + values["Top1"], count + 1
            values["Top1_Mean"] = (total + values["Top1"]) / (count + 1)
        by_task = share_labels(torch.tensor(list(tally.rows)))
        for key in sorted(tally.rows) if self.per_class else ():
            task, label = divmod(key, MOST_CLASSES)
            name = f"Task{task:03}/{label}" if by_task else label
            values[f"Top1_Class/{name}"] = tally.accuracy(classes=[key])
        return self.emit(strategy, values)


class KNNAccuracy(StreamMetric):
    """``KNN_Top1`` and ``KNN_Top5`` for any strategy, by the same probe that scores ours.

    On a supervised model it reads the features that enter the classifier.

    Args:
        bank: A labelled dataset or stream.
        feature_layer: Read this layer's output instead.
    """

    name = "KNN"

    def __init__(
        self,
        bank: Any,
        feature_layer: str | None = None,
        k: int = knn.K,
        temperature: float = knn.TEMPERATURE,
    ) -> None:
        super().__init__()
        self.probe = KNNProbe(bank, k, temperature)
        self.feature_layer = feature_layer
        self.tally = ClassTally()
        self._embed: Embedder | None = None
        self._tap: Tap | None = None

    def before_eval(self, strategy: Any) -> None:
        """Embed the bank."""
        self.tally = ClassTally()
        if isinstance(strategy, LabelFree):
            self._embed = strategy.embed
        else:
            model = strategy.model.to(strategy.device)  # Avalanche moves it only after this hook.
            layer = self._tap or self.feature_layer
            self._embed = Embedder(model, strategy.device, feature_layer=layer)
        classes = strategy.class_numbers if isinstance(strategy, SinglePass) else None
        self.probe.refresh(self._embed, test_stream=strategy.current_eval_stream, classes=classes)
        if isinstance(self._embed.model, Features):
            self._tap = self._embed.model.tap

    def after_eval_iteration(self, strategy: Any) -> None:
        """Count the batch."""
        assert self._embed is not None
        scores = self.probe.scores(self._embed(strategy.mb_x), tasks=batch_tasks(strategy))
        self.tally.add(scores, strategy.mb_y)

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit the values."""
        self._embed = None
        values = {
            f"{self.name}_Top1": self.tally.accuracy(),
            f"{self.name}_Top5": self.tally.accuracy(top5=True),
        }
        return self.emit(strategy, values) if self.tally.rows else []


class LinearAccuracy(KNNAccuracy):
    """``Linear_Top1`` and ``Linear_Top5`` for any strategy, by a `LinearProbe` on its features."""

    name = "Linear"

    def __init__(self, bank: Any, validation: Any = None, feature_layer: str | None = None) -> None:
        super().__init__(bank, feature_layer)
        self.probe = LinearProbe(bank, validation)


class SmallBankAccuracy(StreamMetric):
    """``Top1_SmallBank``: a self-supervised strategy's k-NN accuracy with ``size`` bank images."""

    def __init__(self, size: int = 1000) -> None:
        super().__init__()
        self.size, self.tally = size, ClassTally()

    def after_eval_iteration(self, strategy: Any) -> None:
        """Count the batch."""
        scores = strategy.probe.scores(strategy.mb_features, 0, self.size, batch_tasks(strategy))
        self.tally.add(scores, strategy.mb_y)

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit the value."""
        tally, self.tally = self.tally, ClassTally()
        return self.emit(strategy, {"Top1_SmallBank": tally.accuracy()})
