"""An evaluator's state as plain data."""

from typing import Any

from avalanche.training.plugins import EvaluationPlugin

from avalanche_ssocl.avalanche_compat import OBJECT, capture, restore
from avalanche_ssocl.runtime.files import Stateful


def _metric_state(metric: Any) -> Any:
    return metric.state_dict() if isinstance(metric, Stateful) else capture(vars(metric))


def evaluator_state(evaluator: EvaluationPlugin) -> dict[str, Any]:
    """The results so far, and the state of each metric and of each logger that offers one."""
    return {
        "last": capture(evaluator.last_metric_results),
        "all": capture(evaluator.all_metric_results),
        "metrics": [(type(m).__name__, _metric_state(m)) for m in evaluator.metrics],
        "loggers": [log.state_dict() for log in evaluator.loggers if isinstance(log, Stateful)],
    }


def restore_evaluator(evaluator: EvaluationPlugin, state: dict[str, Any]) -> None:
    """Restore `evaluator_state`. Metrics are matched by class, in order; others start afresh."""
    restore(evaluator.last_metric_results, state["last"])
    restore(evaluator.all_metric_results, state["all"])
    saved = list(state["metrics"])
    for metric in evaluator.metrics:
        names = [name for name, _ in saved]
        if type(metric).__name__ not in names:
            continue
        _, metric_state = saved.pop(names.index(type(metric).__name__))
        if isinstance(metric, Stateful):
            metric.load_state_dict(metric_state)
        else:
            restore(metric, {OBJECT: metric_state})
    loggers = [log for log in evaluator.loggers if isinstance(log, Stateful)]
    for logger, logger_state in zip(loggers, state["loggers"], strict=False):
        logger.load_state_dict(logger_state)
