"""What our metrics share."""

import copy
from typing import Any

import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue
from torch import Tensor

from avalanche_ssocl.data.adapters import labels_of
from avalanche_ssocl.heads.tally import ClassTally
from avalanche_ssocl.heads.tasks import class_keys
from avalanche_ssocl.learning.roles import SinglePass
from avalanche_ssocl.streams.scenario import ImageExperience


def batch_tasks(strategy: Any) -> Tensor:
    """The task of each image in the current minibatch. Items without one are in task 0."""
    tasks = strategy.mbatch[-1] if len(strategy.mbatch) > 2 else None
    return tasks if isinstance(tasks, Tensor) else torch.zeros_like(strategy.mb_y)


def _experience_keys(experience: Any) -> Tensor:
    """The class keys in an experience, with its tasks if its dataset lists them."""
    tasks = None
    if not isinstance(experience, ImageExperience):
        tasks = getattr(experience.dataset, "targets_task_labels", None)
    return class_keys(labels_of(experience), None if tasks is None else torch.tensor(list(tasks)))


class StreamMetric(PluginMetric):
    """A metric that emits plain numbers, which every Avalanche logger can show."""

    saved: tuple[str, ...] = ("latest",)
    """The attributes that last from one evaluation to the next, and so go into a checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, float] = {}

    def result(self) -> dict[str, float]:
        """The values emitted last, by name."""
        return self.latest

    def reset(self) -> None:
        """Forget the values emitted last."""
        self.latest = {}

    def state_dict(self) -> dict[str, Any]:
        """The `saved` attributes."""
        return {name: copy.copy(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        for name in self.saved:
            setattr(self, name, copy.deepcopy(state[name]))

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


class ClassAccuracyMetric(StreamMetric):
    """Tallies each evaluation by class, and notes the classes that the stream has shown."""

    saved = (*StreamMetric.saved, "seen", "evaluations")

    def __init__(self) -> None:
        super().__init__()
        self.tally = ClassTally()
        self.seen: dict[int, int] = {}
        """For each class, the number of evaluations before it last arrived."""
        self.evaluations = 0

    def after_training_iteration(self, strategy: Any) -> None:
        """Note the stream's labels, which are not those of replayed items."""
        if isinstance(strategy, SinglePass) and strategy.stream_labels is not None:
            keys = class_keys(strategy.stream_labels, strategy.stream_tasks)
            self.seen |= dict.fromkeys(keys[keys >= 0].tolist(), self.evaluations)

    after_base_classes = after_training_iteration

    def before_training_epoch(self, strategy: Any) -> None:
        """Avalanche's own strategies do not say which items are new, so take the experience's."""
        if not isinstance(strategy, SinglePass):
            keys = _experience_keys(strategy.experience)
            self.seen |= dict.fromkeys(keys.tolist(), self.evaluations)

    def before_eval(self, strategy: Any) -> None:
        """Start a new tally."""
        self.tally = ClassTally()
        self.evaluations += 1

    def after_eval_iteration(self, strategy: Any) -> None:
        """Count the batch."""
        self.tally.add(strategy.mb_output, strategy.mb_y, batch_tasks(strategy))
