"""An evaluator's state as plain data. Avalanche's metrics have no ``state_dict`` of their own."""

import copy
from typing import Any

import torch
from avalanche.training.plugins import EvaluationPlugin

_OBJECT = "__object__"
_PLAIN = (bool, int, float, str, type(None), torch.Tensor)


def _capture(value: Any) -> Any:
    """Numbers, tensors and containers as they are; metric objects by their attributes."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, dict):
        pairs = ((key, _capture(item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not Ellipsis}
    if isinstance(value, list | tuple):
        items = [_capture(item) for item in value]
        if any(item is Ellipsis for item in items):
            return Ellipsis
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.nn.Module) or not hasattr(value, "__dict__") or callable(value):
        return Ellipsis
    is_metric = hasattr(value, "reset") or hasattr(value, "accuracy")
    return {_OBJECT: _capture(vars(value))} if is_metric else Ellipsis


def _restore(current: Any, state: Any) -> Any:
    """Put ``state`` back, into the objects that a new evaluator already has."""
    if isinstance(state, dict) and _OBJECT in state:
        for name, item in state[_OBJECT].items() if current is not None else ():
            setattr(current, name, _restore(getattr(current, name, None), item))
        return current
    if isinstance(state, dict):
        target = current if isinstance(current, dict) else {}
        make = getattr(target, "default_factory", None) or (lambda: None)
        restored = {key: _restore(target.get(key, make()), item) for key, item in state.items()}
        target.clear()
        target.update(restored)
        return target
    if isinstance(state, list) and isinstance(current, list) and len(state) == len(current):
        return [_restore(old, item) for old, item in zip(current, state, strict=True)]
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
