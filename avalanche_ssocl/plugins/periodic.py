"""Evaluation every so many stream batches."""

from typing import Any

from avalanche.core import SupervisedPlugin

from avalanche_ssocl.learning.roles import SinglePass
from avalanche_ssocl.runtime.checks import at_least


class PeriodicEvaluation(SupervisedPlugin, supports_distributed=True):  # type: ignore[call-arg]
    """Evaluates on ``stream`` after every ``every`` stream batches, counted across experiences.

    Avalanche's ``eval_every`` counts within an experience, which is wrong on online streams. On
    Avalanche's own strategies, each training iteration counts as a batch.
    """

    def __init__(self, stream: Any, every: int) -> None:
        super().__init__()
        at_least(1, every=every)
        self.stream, self.every = stream, every

    def on_stream_batch(self, strategy: Any) -> None:
        """Our strategies call this when a batch is finished."""
        if strategy.batches % self.every == 0:
            strategy.eval(self.stream)

    def after_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        """Evaluate a stock strategy, and give it back the batch that evaluation clears."""
        if isinstance(strategy, SinglePass) or (strategy.clock.train_iterations + 1) % self.every:
            return
        current = strategy.mbatch, strategy.mb_output, strategy.loss
        strategy.eval(self.stream)
        strategy.mbatch, strategy.mb_output, strategy.loss = current
