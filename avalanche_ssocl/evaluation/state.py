"""An evaluator's state as plain data. Avalanche's metrics have no ``state_dict`` of their own."""

import copy
import sys
from typing import Any

import torch
from avalanche.evaluation import Metric
from avalanche.evaluation.metrics.amca import AverageMeanClassAccuracy
from avalanche.training.plugins import EvaluationPlugin

_OBJECT, _CLASS, _SET = "__object__", "__class__", "__set__"
_PLAIN = (bool, int, float, str, type(None), torch.Tensor)


def _capture(value: Any) -> Any:
    """Numbers, tensors and containers as they are; metric objects by their attributes."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, dict):
        pairs = ((key, _capture(item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not Ellipsis}
    if isinstance(value, set) and all(isinstance(item, int | str) for item in value):
        return {_SET: sorted(value, key=repr)}
    if isinstance(value, list | tuple):
        items = [_capture(item) for item in value]
        if any(item is Ellipsis for item in items):
            return Ellipsis
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.nn.Module) or not hasattr(value, "__dict__") or callable(value):
        return Ellipsis
    is_metric = hasattr(value, "reset") or hasattr(value, "accuracy")
    kind = (type(value).__module__, type(value).__qualname__)
    return {_OBJECT: _capture(vars(value)), _CLASS: kind} if is_metric else Ellipsis


def _new_metric(state: dict[str, Any]) -> Any:
    """A blank for a metric that another one made as it ran, such as one for each stream."""
    if _CLASS not in state:  # Format 1 names no class. This is the one that Avalanche makes so.
        return AverageMeanClassAccuracy() if "_class_accuracies" in state[_OBJECT] else None
    module, name = state[_CLASS]
    kind = getattr(sys.modules.get(module), name, None)
    if not isinstance(kind, type) or Metric not in kind.__mro__:
        raise ValueError(f"cannot restore the metric {module}.{name}: import it first")
    try:
        return kind()
    except TypeError:  # It takes arguments, which are among the attributes that follow.
        return object.__new__(kind)


def _restore(current: Any, state: Any) -> Any:
    """Put ``state`` back, into the objects that a new evaluator already has."""
    if isinstance(state, dict) and _OBJECT in state:
        current = _new_metric(state) if current is None else current
        for name, item in state[_OBJECT].items() if current is not None else ():
            setattr(current, name, _restore(getattr(current, name, None), item))
        return current
    if isinstance(state, dict) and _SET in state:
        return set(state[_SET])
    if isinstance(state, dict):
        target = current if isinstance(current, dict) else {}
        make = getattr(target, "default_factory", None) or (lambda: None)
        restored = {key: _restore(target.get(key, make()), item) for key, item in state.items()}
        target.clear()
        target.update(restored)
        return target
    if isinstance(state, list):
        olds = current if isinstance(current, list) and len(state) == len(current) else None
        return [_restore(olds[index] if olds else None, item) for index, item in enumerate(state)]
    return copy.deepcopy(state)


def evaluator_state(evaluator: EvaluationPlugin) -> dict[str, Any]:
    """The results so far, and the state of each metric and of each logger that offers one."""
    return {
        "last": _capture(evaluator.last_metric_results),
        "all": _capture(evaluator.all_metric_results),
        "metrics": [(type(m).__name__, _capture(vars(m))) for m in evaluator.metrics],
        "loggers": [log.state_dict() for log in evaluator.loggers if hasattr(log, "state_dict")],
    }


def restore_evaluator(evaluator: EvaluationPlugin, state: dict[str, Any]) -> None:
    """Restore `evaluator_state`. Metrics are matched by class, in order; others start afresh."""
    _restore(evaluator.last_metric_results, state["last"])
    _restore(evaluator.all_metric_results, state["all"])
    saved = list(state["metrics"])
    for metric in evaluator.metrics:
        names = [name for name, _ in saved]
        if type(metric).__name__ in names:
            _restore(metric, {_OBJECT: saved.pop(names.index(type(metric).__name__))[1]})
    loggers = (log for log in evaluator.loggers if hasattr(log, "load_state_dict"))
    for logger, logger_state in zip(loggers, state["loggers"], strict=False):
        logger.load_state_dict(logger_state)
