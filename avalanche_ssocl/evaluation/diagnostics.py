"""Metrics that show how learning is going."""

from typing import Any

import torch
from avalanche.evaluation.metric_results import MetricValue
from avalanche.training.plugins import ReplayPlugin
from torch import Tensor

from avalanche_ssocl.buffers import Buffer
from avalanche_ssocl.evaluation.base import StreamMetric
from avalanche_ssocl.learning.roles import LabelFree, SinglePass
from avalanche_ssocl.learning.unlabelled import effective_rank
from avalanche_ssocl.plugins import RehearsalPlugin, StoragePolicy
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.device import in_float64
from avalanche_ssocl.runtime.tensors import unit

HISTOGRAM_BINS = 40


class GradientSimilarity(StreamMetric):
    """The cosine between consecutive updates' gradients (Imai et al., Figures 2b and 5).

    Emits ``GradientSimilarity`` at each update. At each evaluation it emits the mean so far, and
    the histogram as ``GradientHistogram/LOWER_EDGE``: the share of updates in each occupied bin.
    It works on Avalanche's own strategies too.
    """

    saved = (*StreamMetric.saved, "previous", "counts", "total")

    def __init__(self) -> None:
        super().__init__()
        self.previous: Tensor | None = None
        self.counts = [0] * HISTOGRAM_BINS
        self.total = 0.0

    def after_backward(self, strategy: Any) -> list[MetricValue]:
        """Compare this gradient with the one before."""
        params = (p for group in strategy.optimizer.param_groups for p in group["params"])
        gradient = torch.cat([p.grad.flatten() for p in params if p.grad is not None])
        if not 0 < (norm := float(gradient.norm())) < torch.inf:
            return []
        previous, self.previous = self.previous, gradient.div_(norm)
        if previous is None or previous.shape != gradient.shape:
            return []
        cosine = max(-1.0, min(1.0, float((previous.to(gradient) * gradient).sum())))
        self.counts[min(int((cosine + 1) / 2 * HISTOGRAM_BINS), HISTOGRAM_BINS - 1)] += 1
        self.total += cosine
        return self.emit(strategy, {"GradientSimilarity": cosine})

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit the mean and the histogram."""
        if not (updates := sum(self.counts)):
            return []
        values = {
            f"GradientHistogram/{2 * index / HISTOGRAM_BINS - 1:+.2f}": count / updates
            for index, count in enumerate(self.counts)
            if count
        }
        return self.emit(strategy, {"GradientSimilarity_Mean": self.total / updates, **values})


class LossTerms(StreamMetric):
    """``LossTerm/NAME`` at each update: the parts of the objective, before weighting."""

    def after_training_iteration(self, strategy: Any) -> list[MetricValue]:
        """Emit the terms."""
        terms = strategy.loss_terms if isinstance(strategy, LabelFree) else {}
        return self.emit(strategy, {f"LossTerm/{name}": value for name, value in terms.items()})


class EffectiveRank(StreamMetric):
    """``EffectiveRank`` of the unit test features: the exponential of their spectrum's entropy.

    Collapsed features give 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self._few: Tensor | None = None
        self._gram: Tensor | None = None

    def after_eval_iteration(self, strategy: Any) -> None:
        """Keep the features while they are fewer than their width, and then their Gram matrix."""
        if not isinstance(strategy, SinglePass) or strategy.mb_features is None:
            return
        features = in_float64(unit(strategy.mb_features))
        if self._gram is not None:
            self._gram += features.T @ features
            return
        self._few = features if self._few is None else torch.cat([self._few, features])
        if len(self._few) >= self._few.shape[1]:
            self._gram, self._few = self._few.T @ self._few, None

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit the rank. Either Gram matrix gives it, and the smaller one sooner."""
        gram = self._gram if self._few is None else self._few @ self._few.T
        self._few = self._gram = None
        if gram is None:
            return []
        return self.emit(strategy, {"EffectiveRank": effective_rank(gram)})


def _buffer_of(strategy: Any) -> Buffer | None:
    """Our strategy's buffer, or one of ours that a plugin holds."""
    if isinstance(strategy, LabelFree):
        return strategy.rehearsal.store
    for plugin in strategy.plugins:
        replays = isinstance(plugin, ReplayPlugin | RehearsalPlugin)
        if replays and isinstance(plugin.storage_policy, StoragePolicy):
            return plugin.storage_policy.store
    return None


class BufferContents(StreamMetric):
    """``BufferClass/LABEL`` counts, and ``BufferAge``: the mean number of later arrivals.

    Args:
        every: Emit after this many stream batches, as well as at each evaluation.
    """

    saved = (*StreamMetric.saved, "known")

    def __init__(self, every: int = 10) -> None:
        super().__init__()
        at_least(1, every=every)
        self.every = every
        self.known: dict[int, int] = {}

    def _values(self, strategy: Any) -> list[MetricValue]:
        store = _buffer_of(strategy)
        if not store:
            return []
        labels = strategy.probe.buffer_labels if isinstance(strategy, LabelFree) else store[:][1]
        classes, counts = labels[labels >= 0].unique(return_counts=True)
        self.known = dict.fromkeys(self.known, 0) | dict(
            zip(classes.tolist(), counts.tolist(), strict=True)
        )
        values = {f"BufferClass/{label}": float(count) for label, count in self.known.items()}
        age = float((store.seen - 1 - store.ids).double().mean())
        return self.emit(strategy, {"BufferAge": age, **values})

    def after_stream_batch(self, strategy: Any) -> list[MetricValue]:
        """Emit when due."""
        return self._values(strategy) if strategy.batches % self.every == 0 else []

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        """Emit."""
        return self._values(strategy)
