"""Every work-around for Avalanche 0.6, each with its cause."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import torch
from avalanche.benchmarks.scenarios.generic_scenario import SequenceCLStream
from avalanche.evaluation import Metric
from avalanche.evaluation.metrics.amca import AverageMeanClassAccuracy
from avalanche.evaluation.metrics.mean_scores import MeanScoresTrainPluginMetric
from avalanche.training.templates import SupervisedTemplate
from torch import nn

from avalanche_ssocl.runtime.compat import let_dill_find_optimizers


class Template(SupervisedTemplate):
    """Avalanche's template, without the habits that harm a single pass."""

    mbatch: Any
    mb_output: Any
    loss: torch.Tensor
    _adapted: Any = None

    @property
    def adapted_dataset(self) -> Any:
        """The experience's dataset. Avalanche builds it for each one, which takes milliseconds.

        Here it is built only if a plugin asks, and a plugin may set it.
        """
        if self._adapted is None and self.experience is not None:
            return self.experience.dataset.eval()
        return self._adapted

    @adapted_dataset.setter
    def adapted_dataset(self, dataset: Any) -> None:
        self._adapted = dataset

    def train_dataset_adaptation(self, **kwargs: Any) -> None:
        self._adapted = None

    eval_dataset_adaptation = train_dataset_adaptation

    def _save_train_state(self) -> dict[str, Any]:
        """Avalanche reads ``adapted_dataset`` here, which would build it."""
        adapted, self._adapted = self._adapted, ()
        state: dict[str, Any] = super()._save_train_state()
        self._adapted = adapted
        return state

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        """Avalanche's version wipes the optimiser's state and adds layers left out on purpose."""

    def model_adaptation(self, model: nn.Module | None = None) -> nn.Module:
        """Avalanche's version reads the experience's labels, to grow a classifier."""
        return self.model if model is None else model

    def train(self, experiences: Any, eval_streams: Any = None, **kwargs: Any) -> Any:
        """Without ``eval_streams``, Avalanche builds the whole stream before it starts."""
        if eval_streams is None and self.eval_every < 0:
            eval_streams = []
        return super().train(experiences, eval_streams, **kwargs)

    def eval(self, exp_list: Any, **kwargs: Any) -> Any:
        """An evaluation inside training would clear the current minibatch."""
        current = self.mbatch, self.mb_output, self.loss, self._adapted
        results = super().eval(exp_list, **kwargs)
        self.mbatch, self.mb_output, self.loss, self._adapted = current
        return results

    def __getstate__(self) -> dict[str, Any]:
        let_dill_find_optimizers()
        return dict(vars(self))


class SliceableStream(SequenceCLStream):
    """Avalanche's streams mishandle slices that run past their end."""

    def _forward_slice(self, *slices: Any) -> Sequence[int]:
        kept, wanted = slices
        indices = range(self._full_length()) if kept is None else kept
        return indices[wanted] if isinstance(wanted, slice) else [indices[i] for i in wanted]


def runs_in_training(metric: Any) -> bool:
    """Whether a stock metric measures training. Avalanche keeps that in a private attribute."""
    return isinstance(metric, MeanScoresTrainPluginMetric) or metric._mode == "train"


# Avalanche's metrics have no state_dict, so the rest of this file reads their attributes.

OBJECT, _CLASS, _SET = "__object__", "__class__", "__set__"
_PLAIN = (bool, int, float, str, type(None), torch.Tensor)
_LEFT_OUT = object()
"""Stands for a value that is no part of a metric's state, such as a network or a function."""


def capture(value: Any) -> Any:
    """Numbers, tensors and containers as they are; metric objects by their attributes."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, dict):
        pairs = ((key, capture(item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not _LEFT_OUT}
    if isinstance(value, set) and all(isinstance(item, int | str) for item in value):
        return {_SET: sorted(value, key=repr)}
    if isinstance(value, list | tuple):
        items = [capture(item) for item in value]
        if any(item is _LEFT_OUT for item in items):
            return _LEFT_OUT
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.nn.Module) or not hasattr(value, "__dict__") or callable(value):
        return _LEFT_OUT
    is_metric = hasattr(value, "reset") or hasattr(value, "accuracy")
    kind = (type(value).__module__, type(value).__qualname__)
    return {OBJECT: capture(vars(value)), _CLASS: kind} if is_metric else _LEFT_OUT


def _new_metric(state: dict[str, Any]) -> Any:
    """A blank for a metric that another one made as it ran, such as one for each stream."""
    if _CLASS not in state:  # Format 1 names no class. This is the one that Avalanche makes so.
        return AverageMeanClassAccuracy() if "_class_accuracies" in state[OBJECT] else None
    module, name = state[_CLASS]
    kind = getattr(sys.modules.get(module), name, None)
    if not isinstance(kind, type) or Metric not in kind.__mro__:
        raise ValueError(f"cannot restore the metric {module}.{name}: import it first")
    try:
        return kind()
    except TypeError:  # It takes arguments, which are among the attributes that follow.
        return object.__new__(kind)


def restore(current: Any, state: Any) -> Any:
    """Put ``state`` back, into the objects that a new evaluator already has."""
    if isinstance(state, dict) and OBJECT in state:
        current = _new_metric(state) if current is None else current
        for name, item in state[OBJECT].items() if current is not None else ():
            setattr(current, name, restore(getattr(current, name, None), item))
        return current
    if isinstance(state, dict) and _SET in state:
        return set(state[_SET])
    if isinstance(state, dict):
        target = current if isinstance(current, dict) else {}
        make = getattr(target, "default_factory", None) or (lambda: None)
        restored = {key: restore(target.get(key, make()), item) for key, item in state.items()}
        target.clear()
        target.update(restored)
        return target
    if isinstance(state, list):
        olds = current if isinstance(current, list) and len(state) == len(current) else None
        return [restore(olds[index] if olds else None, item) for index, item in enumerate(state)]
    return copy.deepcopy(state)
