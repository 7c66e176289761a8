"""Which of Avalanche's own plugins and metrics can serve our strategies.

The rest are refused by name, since they would run without complaint and give a wrong result.
"""

import functools
from typing import Any, NoReturn

from avalanche.evaluation.metrics import accuracy, amca, class_accuracy, loss, mac, topk_acc
from avalanche.evaluation.metrics.labels_repartition import LabelsRepartitionPlugin
from avalanche.evaluation.metrics.mean_scores import MeanScoresTrainPluginMetric
from avalanche.training.plugins import LRSchedulerPlugin

_OBSERVERS = ("Clock", "EvaluationPlugin", "PeriodicEval", "CheckpointPlugin", "BaseLogger")
"""These only watch, so they suit every strategy."""
_NEED_AN_OPTIMISER = ("LRSchedulerPlugin",)
"""Synaptic intelligence needs no labels either, but on a CPU its importances stay zero."""

PREDICTION_METRICS = (
    accuracy.AccuracyPluginMetric,
    accuracy.AccuracyPerTaskPluginMetric,
    amca.AMCAPluginMetric,
    class_accuracy.ClassAccuracyPluginMetric,
    topk_acc.TopkAccuracyPluginMetric,
    MeanScoresTrainPluginMetric,
)
LOSS_METRICS = (loss.LossPluginMetric, loss.LossPerTaskPluginMetric)
LABEL_METRICS = (LabelsRepartitionPlugin,)


@functools.cache
def _stock_names(kind: type) -> tuple[str, ...]:
    """The Avalanche classes that ``kind`` is or extends, other than the empty base classes."""
    return tuple(
        base.__name__
        for base in kind.__mro__
        if base.__module__.startswith("avalanche.") and base.__module__ != "avalanche.core"
    )


def _refuse(strategy: Any, part: Any, why: str) -> NoReturn:
    raise ValueError(f"{type(part).__name__} cannot be used with {type(strategy).__name__}: {why}")


def no_criterion(*arguments: Any, **options: Any) -> NoReturn:
    """Stands where Avalanche keeps its cross-entropy, which a plugin would apply to features."""
    raise ValueError("a plugin asked for the strategy's supervised loss, and this one has none")


def check_plugins(strategy: Any, label_free: bool, online: bool) -> None:
    """Refuse the stock plugins that ``strategy`` cannot honour, on an ``online`` stream or not."""
    usable = (*_OBSERVERS, *_NEED_AN_OPTIMISER) if label_free else _OBSERVERS
    for plugin in strategy.plugins:
        kind: type = type(plugin)
        names = _stock_names(kind)
        if names and not any(name in usable for name in names):
            if label_free:
                why = "it is made for training a classifier on labels. For replay, use mem_size=,"
                why += " buffer= and rehearsals="
            else:
                why = "the network is frozen, and the classifier has its own rule and memory"
            _refuse(strategy, plugin, why)
        if isinstance(plugin, LRSchedulerPlugin):
            _check_scheduler(strategy, plugin, online)


def _check_scheduler(strategy: Any, plugin: LRSchedulerPlugin, online: bool) -> None:
    if plugin.metric == "val_loss":
        _refuse(strategy, plugin, "metric='val_loss' would let labels steer the learner")
    if plugin.scheduler.optimizer is not strategy.optimizer:
        _refuse(strategy, plugin, "pass the scheduler's optimiser as optimizer=, with its model")
    one_step_each = online or plugin.step_granularity == "epoch"
    if one_step_each and (plugin.reset_lr or plugin.reset_scheduler):
        why = "it would undo its schedule after each experience. Pass reset_lr=False and"
        _refuse(strategy, plugin, why + " reset_scheduler=False")


def check_metrics(strategy: Any, label_free: bool) -> None:
    """Refuse the stock metrics that ``strategy`` cannot feed."""
    for metric in strategy.evaluator.metrics if label_free else ():
        if isinstance(metric, mac.MACPluginMetric):
            why = "MAC_metrics calls the model on raw images. Call Avalanche's MAC on it yourself"
            _refuse(strategy, metric, why)


def least_columns(evaluator: Any) -> int:
    """How wide the scores must be for the stock top-k metrics, however few classes have come."""
    top_k = (m.top_k for m in evaluator.metrics if isinstance(m, topk_acc.TopkAccuracyPluginMetric))
    return max(top_k, default=0)
