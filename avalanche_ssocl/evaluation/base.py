"""What our metrics share."""

from typing import Any

import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue
from torch import Tensor

from avalanche_ssocl.heads.tasks import class_keys
from avalanche_ssocl.streams.adapters import labels_of


def batch_tasks(strategy: Any) -> Tensor:
    """The task of each image in the current minibatch. Items without one are in task 0."""
    tasks = strategy.mbatch[-1] if len(strategy.mbatch) > 2 else None
    return tasks if isinstance(tasks, Tensor) else torch.zeros_like(strategy.mb_y)


def _experience_keys(experience: Any) -> Tensor:
    """The class keys in an experience, with its tasks if its dataset lists them."""
    tasks = None
    if not hasattr(experience, "image_set"):
        tasks = getattr(experience.dataset, "targets_task_labels", None)
    return class_keys(labels_of(experience), None if tasks is None else torch.tensor(list(tasks)))


class StreamMetric(PluginMetric):
    """A metric that emits plain numbers, which every Avalanche logger can show."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, float] = {}

    def result(self) -> dict[str, float]:
        """The values emitted last, by name."""
        return self.latest

    def reset(self) -> None:
        """Forget the values emitted last."""
        self.latest = {}

    def emit(self, strategy: Any, values: dict[str, float]) -> list[MetricValue]:
        """Name ``values`` as Avalanche does: ``Name/detail`` gains the phase and the stream."""
        self.latest = values
        phase = "train" if strategy.is_training else "eval"
        where = f"{phase}_phase/{strategy.experience.origin_stream.name}_stream"
        return [
            MetricValue(
                self, f"{name}/{where}{slash}{detail}", value, strategy.clock.train_iterations
            )
            for key, value in values.items()
            for name, slash, detail in [key.partition("/")]
        ]


class ClassTally:
    """Top-1 and top-5 hits for each class, by its key; see `heads.tasks`."""

    def __init__(self) -> None:
        self.rows: dict[int, list[int]] = {}

    def add(self, scores: Tensor, labels: Tensor, tasks: Tensor | None = None) -> None:
        """Count a batch. A score of minus infinity, which means no vote at all, is no top-5 hit."""
        values, ranked = scores.sort(dim=1, descending=True, stable=True)
        hits = ranked[:, :5] == labels[:, None]
        voted = values[:, :5] > -torch.inf
        keys = class_keys(labels, tasks).tolist()
        counts = zip(keys, hits[:, 0].tolist(), (hits & voted).any(dim=1).tolist(), strict=True)
        for key, first, in_five in counts:
            row = self.rows.setdefault(key, [0, 0, 0])
            row[0] += 1
            row[1] += first
            row[2] += first or in_five

    def accuracy(self, top5: bool = False, classes: Any = None) -> float:
        """The share of hits among the images of ``classes``, by default all."""
        rows = [row for label, row in self.rows.items() if classes is None or label in classes]
        return sum(row[2 if top5 else 1] for row in rows) / max(1, sum(row[0] for row in rows))


class ClassAccuracyMetric(StreamMetric):
    """Tallies each evaluation by class, and notes the classes that the stream has shown."""

    def __init__(self) -> None:
        super().__init__()
        self.tally = ClassTally()
        self.seen: dict[int, int] = {}
        """For each class, the number of evaluations before it last arrived."""
        self.evaluations = 0

    def after_training_iteration(self, strategy: Any) -> None:
        """Note the stream's labels, which are not those of replayed items."""
        labels = getattr(strategy, "stream_labels", None)
        if labels is not None:
            keys = class_keys(labels, strategy.stream_tasks)
            self.seen |= dict.fromkeys(keys.tolist(), self.evaluations)

    after_base_classes = after_training_iteration

    def before_training_epoch(self, strategy: Any) -> None:
        """Avalanche's own strategies do not say which items are new, so take the experience's."""
        if not hasattr(strategy, "stream_labels"):
            keys = _experience_keys(strategy.experience)
            self.seen |= dict.fromkeys(keys.tolist(), self.evaluations)

    def before_eval(self, strategy: Any) -> None:
        """Start a new tally."""
        self.tally = ClassTally()
        self.evaluations += 1

    def after_eval_iteration(self, strategy: Any) -> None:
        """Count the batch."""
        self.tally.add(strategy.mb_output, strategy.mb_y, batch_tasks(strategy))
