"""One pass over a stream as a job, with its clock and its learning curve."""

import logging
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from avalanche_ssocl.evaluation import OnlineAccuracy
from avalanche_ssocl.experiments.comparing import BeforeAndAfter
from avalanche_ssocl.experiments.continuing import EarlierRun
from avalanche_ssocl.experiments.job import Training
from avalanche_ssocl.experiments.keeping import keep_classifier
from avalanche_ssocl.experiments.neighbours import save_neighbours
from avalanche_ssocl.experiments.plans import Plan
from avalanche_ssocl.learning.roles import LabelFree
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.strategies.frozen import FrozenStrategy

log = logging.getLogger(__name__)

_PERCENTAGES = {
    "top1": "Top1",
    "top5": "Top5",
    "top1_seen": "Top1_Seen",
    "top5_seen": "Top5_Seen",
    "top1_mean": "Top1_Mean",
    "top1_bank_1000": "Top1_SmallBank",
    "forgetting": "StreamForgetting",
}
_NUMBERS = {"effective_rank": "EffectiveRank", "gradient_similarity": "GradientSimilarity_Mean"}
"""The keys of a result, with the metrics that they come from."""


class StreamJob(Training):
    """Drives a strategy along a plan. A step is a stream batch."""

    def __init__(
        self,
        strategy: StreamStrategy,
        plan: Plan,
        eval_every: int | None,
        earlier: EarlierRun | None,
    ) -> None:
        self.earlier = earlier
        self.earlier_batches = 0
        self.earlier_images = 0
        self.strategy = strategy
        self.plan = plan
        self.eval_every = eval_every
        self.device = strategy.device
        self.precision = strategy.precision
        self.length = plan.length
        self.train_seconds = 0.0
        self.eval_seconds = 0.0
        self.curve: list[dict[str, Any]] = []
        self.skipped: dict[str, str] = {}
        self.comparison: BeforeAndAfter | None = None
        self._ticked = time.perf_counter()

    @property
    def step(self) -> int:
        return self.strategy.batches - self.earlier_batches

    def _lap(self) -> float:
        """The seconds since the last call."""
        before, self._ticked = self._ticked, time.perf_counter()
        return self._ticked - before

    def _note_skipped(self) -> None:
        self.skipped = distributed.merged(self.skipped | self.plan.skipped)

    def _evaluate(self) -> None:
        """Add a point to the curve."""
        if self.plan.test_stream is None:
            return
        if isinstance(self.strategy, LabelFree):
            self.finished_encoder().update_readout()  # Fitting it counts as training.
        self.train_seconds += self._lap()
        self.strategy.evaluator.reset_last_metrics()
        metrics = self.strategy.eval(self.plan.test_stream)
        found = {name.removesuffix("/eval_phase/test_stream"): v for name, v in metrics.items()}
        point: dict[str, Any] = {
            "batches": self.step,
            "images": self.strategy.images - self.earlier_images,
        }
        point["train_seconds"] = round(self.train_seconds, 2)
        for names, scale in ((_PERCENTAGES, 100), (_NUMBERS, 1)):
            point |= {k: round(scale * found[v], 4) for k, v in names.items() if v in found}
        self.curve.append(point)
        self.eval_seconds += self._lap()

    def start(self) -> None:
        """Score the untrained learner, and initialise it on any base classes."""
        if self.earlier is not None:
            self.earlier.hand_over(self.strategy)
            self.earlier_batches = self.strategy.batches
            self.earlier_images = self.strategy.images
        self.strategy.prepare(self.plan.size)
        if self.plan.test_stream is None and isinstance(self.strategy, LabelFree):
            self.comparison = BeforeAndAfter(self.finished_encoder())
        self._lap()
        if self.plan.test_stream is not None:
            log.info("evaluating before training")
        self._evaluate()
        base = self.plan.base
        if base is not None:
            log.info("initialising on %d images of the encoder's own classes", len(base.train))
            self.strategy.fit_base(base.train)
        self.train_seconds += self._lap()

    def steps(self) -> Iterator[dict[str, float]]:
        log.info("learning: %s", self.strategy.what_learns())
        boundaries = self.plan.benchmark.boundaries if self.plan.benchmark else ()
        self._lap()
        for experience in self.plan.stream_from(self.step):
            self.strategy.train(experience)
            if self.comparison is not None:
                self.comparison.offer(experience)
            periodic = self.eval_every and self.step % self.eval_every == 0
            if (periodic or self.step in boundaries) and self.step != self.length:
                self._evaluate()
            self._note_skipped()
            self.train_seconds += self._lap()
            yield {"top1": self.curve[-1]["top1"]} if len(self.curve) > 1 else {}
        self._note_skipped()

    def finished_encoder(self) -> Encoder:
        if isinstance(self.strategy, LabelFree):
            encoder: Encoder = self.strategy.encoder
        else:
            assert isinstance(self.strategy.model, Encoder)
            encoder = self.strategy.model.twin()
            encoder.framing = self.plan.framing
        return encoder

    def finish(self, folder: RunFolder) -> dict[str, Any]:
        strategy, data = self.strategy, self.plan.data
        self._evaluate()
        self._note_skipped()
        if isinstance(strategy, LabelFree) and data and data.test:
            folder.on_first_rank(lambda: save_neighbours(strategy, data, folder.path))
        final = self.curve[-1] if self.curve else {}
        top5_seen = [point["top5_seen"] for point in self.curve if "top5_seen" in point]
        # The names in the learner's numbering, which spans all of the data that it has met.
        strategy.class_numbers.meet(data.classes if data else ())
        classes = strategy.class_numbers.names
        tally = next(m for m in strategy.evaluator.metrics if isinstance(m, OnlineAccuracy)).tally
        result = {
            **{key: final.get(key) for key in (*_PERCENTAGES, *_NUMBERS)},
            "top1_before": self.curve[0]["top1"] if self.curve else None,
            "top5_seen_mean": statistics.fmean(top5_seen) if top5_seen else None,
            "batches": self.step,
            "earlier_batches": self.earlier_batches,
            "updates": strategy.images,
            "backward_passes": 0,
            "base_images": len(self.plan.base.train) if self.plan.base else 0,
            "train_seconds": round(self.train_seconds, 2),
            "eval_seconds": round(self.eval_seconds, 2),
            "image_size": self.plan.size,
            "bank_size": None,
            "test_size": tally.images,
            "buffer_classes": None,
            "classes": classes,
            "top1_by_class": {
                classes[label]: round(100 * tally.accuracy(classes=[label]), 2)
                for label in sorted(tally.rows)
            },
            "skipped_images": len(self.skipped),
            "skipped_files": self.skipped,
            "curve": self.curve,
        }
        result |= strategy.summary(classes)
        if isinstance(strategy, LabelFree) and self.comparison is not None:
            result |= self.comparison.finish(strategy.embed, folder)
        if isinstance(strategy, FrozenStrategy) and data is not None:
            learned = [] if self.plan.streamed is None else [self.plan.streamed]
            learned += [self.plan.base.train] if self.plan.base else []
            before = self.earlier.classifier() if self.earlier else None
            result |= keep_classifier(strategy, data, learned, before, folder.path)
        return result | {"images": strategy.images - self.earlier_images}

    def state_dict(self) -> dict[str, Any]:
        run = {
            "train_seconds": self.train_seconds,
            "eval_seconds": self.eval_seconds,
            "curve": self.curve,
            "skipped": self.skipped,
            "earlier_batches": self.earlier_batches,
            "earlier_images": self.earlier_images,
        }
        comparison = self.comparison and self.comparison.state_dict()
        state = {"strategy": self.strategy.state_dict(), "run": run, "comparison": comparison}
        return state | {"bookmark": asdict(self.plan.bookmark)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.strategy.load_state_dict(state["strategy"])
        vars(self).update(state["run"])
        vars(self.plan.bookmark).update(state.get("bookmark", {}))
        if state.get("comparison"):
            self.comparison = BeforeAndAfter(self.finished_encoder())
            self.comparison.load_state_dict(state["comparison"])
