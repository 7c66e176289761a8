"""``ssocl run``: one pass over a stream, with checkpoints and a result file."""

import logging
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from avalanche_ssocl.evaluation import OnlineAccuracy
from avalanche_ssocl.experiments.cli import say
from avalanche_ssocl.experiments.inputs import identity, open_encoder
from avalanche_ssocl.experiments.methods import make_strategy
from avalanche_ssocl.experiments.neighbours import save_neighbours
from avalanche_ssocl.experiments.plans import Plan, make_plan
from avalanche_ssocl.heads import REMIND
from avalanche_ssocl.models.storage import encoder_is_intact, save_encoder
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import resolve_device
from avalanche_ssocl.runtime.files import write_json
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.runtime.progress import progress_bar
from avalanche_ssocl.runtime.record import result_header
from avalanche_ssocl.strategies.base import StreamStrategy
from avalanche_ssocl.strategies.frozen import FrozenStrategy
from avalanche_ssocl.strategies.self_supervised import SelfSupervisedStrategy
from avalanche_ssocl.streams.data import balanced_sample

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


class Run:
    """Drives a strategy along a plan, and keeps the clock and the learning curve."""

    def __init__(self, strategy: StreamStrategy, plan: Plan, folder: RunFolder) -> None:
        self.strategy, self.plan, self.folder = strategy, plan, folder
        self.train_seconds = self.eval_seconds = 0.0
        self.curve: list[dict[str, Any]] = []
        self.skipped: dict[str, str] = {}
        self.resumed_from = 0
        self._ticked = time.perf_counter()

    def _lap(self) -> float:
        before, self._ticked = self._ticked, time.perf_counter()
        return self._ticked - before

    def _note_skipped(self) -> None:
        self.skipped = distributed.merged(self.skipped | self.plan.skipped)

    def state_dict(self) -> dict[str, Any]:
        """The checkpoint."""
        kept = ("train_seconds", "eval_seconds", "curve", "skipped")
        return {"strategy": self.strategy.state_dict(), "run": {k: vars(self)[k] for k in kept}}

    def evaluate(self) -> None:
        """Add a point to the curve."""
        if self.plan.test_stream is None:
            return
        self.train_seconds += self._lap()
        self.strategy.evaluator.reset_last_metrics()
        metrics = self.strategy.eval(self.plan.test_stream)
        found = {name.removesuffix("/eval_phase/test_stream"): v for name, v in metrics.items()}
        point: dict[str, Any] = {"batches": self.strategy.batches, "images": self.strategy.images}
        point["train_seconds"] = round(self.train_seconds, 2)
        for names, scale in ((_PERCENTAGES, 100), (_NUMBERS, 1)):
            point |= {k: round(scale * found[v], 4) for k, v in names.items() if v in found}
        self.curve.append(point)
        self.eval_seconds += self._lap()

    def start(self) -> None:
        """Resume; or score the untrained learner, and initialise it on any base classes."""
        strategy, base = self.strategy, self.plan.base
        if state := self.folder.resume():
            strategy.load_state_dict(state["strategy"])
            vars(self).update(state["run"])
            self.resumed_from = strategy.batches
            log.info("resuming after batch %d", strategy.batches)
            self._lap()
            return
        if isinstance(strategy, SelfSupervisedStrategy):
            strategy.prepare(self.plan.size)
        self._lap()
        if self.plan.test_stream is not None:
            log.info("evaluating before training")
        self.evaluate()
        if base and isinstance(strategy, FrozenStrategy):
            log.info("initialising on %d images of the encoder's own classes", len(base.train))
            strategy.fit_base(base.train)
        self.train_seconds += self._lap()
        self.folder.save(0, self.state_dict)

    def train(self, name: str, eval_every: int | None) -> None:
        """Stream the remaining batches."""
        strategy, plan = self.strategy, self.plan
        with (
            progress_bar(name, plan.length, strategy.batches) as bar,
            self.folder.training(lambda: strategy.batches, self.state_dict),
        ):
            for experience in plan.stream_from(strategy.batches):
                strategy.train(experience)
                bar.update()
                last = strategy.batches == plan.length
                if eval_every and strategy.batches % eval_every == 0 and not last:
                    self.evaluate()
                    bar.set_postfix({"top1": self.curve[-1]["top1"]} if self.curve else {})
                self._note_skipped()
                self.train_seconds += self._lap()
                self.folder.after_step(strategy.batches, self.state_dict, last)
            if plan.length is None:
                self._note_skipped()
                self.folder.save(strategy.batches, self.state_dict)
        self.train_seconds += self._lap()

    def finish(self) -> dict[str, Any]:
        """Evaluate, save the encoder, and return the result."""
        strategy, data, path = self.strategy, self.plan.data, self.folder.path
        self.evaluate()
        self._note_skipped()
        final = self.curve[-1] if self.curve else {}
        classes = data.classes if data else []
        tally = next(m for m in strategy.evaluator.metrics if isinstance(m, OnlineAccuracy)).tally
        result = {
            **{key: final.get(key) for key in (*_PERCENTAGES, *_NUMBERS)},
            "top1_before": self.curve[0]["top1"] if self.curve else None,
            "images": strategy.images,
            "batches": strategy.batches,
            "updates": strategy.images,
            "resumed_from": self.resumed_from,
            "train_seconds": round(self.train_seconds, 2),
            "eval_seconds": round(self.eval_seconds, 2),
            "image_size": self.plan.size,
            "bank_size": None,
            "test_size": sum(row[0] for row in tally.rows.values()),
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
        if isinstance(strategy, SelfSupervisedStrategy):
            labels, encoder = strategy.probe.buffer_labels, strategy.encoder
            counts = labels[labels >= 0].bincount(minlength=len(classes)).tolist()
            result |= {
                "updates": strategy.clock.train_iterations,
                "skipped_updates": strategy.guard.skipped,
                "bank_size": strategy.probe.size,
                "feature_width": encoder.dim
                if encoder.readout is None
                else len(encoder.readout.centre),
                "buffer_classes": dict(zip(classes, counts, strict=True)) if classes else None,
            }
            self.folder.on_first_rank(lambda: save_encoder(encoder, path))
            if data and data.test:
                self.folder.on_first_rank(lambda: save_neighbours(strategy, data, path))
        elif isinstance(strategy, FrozenStrategy):
            result["base_images"] = len(self.plan.base.train) if self.plan.base else 0
            if isinstance(strategy.head, REMIND):
                prefix = min(strategy.head.prefix, strategy.images)
                result["quantiser_prefix"] = 0 if self.plan.base else prefix
            if (store := getattr(strategy.head, "store", None)) is not None:
                names = [classes[label] for label in strategy.head.rows]
                result["buffer_classes"] = dict(zip(names, store.counts.tolist(), strict=False))
        return result


def _restore_encoder(strategy: StreamStrategy, folder: RunFolder) -> None:
    """Write a finished run's encoder again from its last checkpoint, if it is lost or damaged."""
    if not isinstance(strategy, SelfSupervisedStrategy):
        return
    if distributed.collect(encoder_is_intact(folder.path))[0]:
        return
    state, result = folder.resume(), read_result(folder.path)
    if state is not None:
        strategy.load_state_dict(state["strategy"])
    if state is None or result is None or strategy.batches != result["batches"]:
        raise ValueError(
            f"{folder.path} has lost its encoder and its last checkpoint: delete its result.json to"
            " train again"
        )
    log.info("its encoder was missing or damaged: writing it again")
    encoder = strategy.encoder
    folder.on_first_rank(lambda: save_encoder(encoder, folder.path))


def run(args: Namespace) -> dict[str, Any]:
    """Carry out, resume or recall a run, and return its result."""
    with distributed.launched(resolve_device(args.device)) as device:
        encoder = open_encoder(args)
        plan = make_plan(args, encoder)
        config = identity(args, plan.data, encoder)
        bank = balanced_sample(plan.data.train, args.bank_size) if plan.data else None
        strategy = make_strategy(args, encoder, plan, bank, device)
        with RunFolder(args.out, config, args.checkpoint_every) as folder:
            if result := distributed.collect(read_result(folder.path))[0]:
                log.info("%s is already finished", folder.path)
                _restore_encoder(strategy, folder)
                return result
            scaled = f"{plan.framing} at {plan.size} px"
            log.info("%s, on %s in %s", scaled, device, strategy.precision)
            job = Run(strategy, plan, folder)
            job.start()
            job.train(args.method, args.eval_every)
            outcome = job.finish()
            result = result_header(config, device, strategy.precision) | outcome
            folder.on_first_rank(lambda: write_json(folder.path / "result.json", result))
    return result


def summary(result: dict[str, Any]) -> str:
    """The result in a line or two."""
    text = f"{result['images']:,} images in {result['train_seconds']:.1f} s"
    if result["top1"] is not None:
        measure = "k-NN top-1" if result["bank_size"] else "top-1"
        text += f"; {measure} {result['top1_before']:.2f}% before, {result['top1']:.2f}% after"
    if result["skipped_images"]:
        text += f"\n{result['skipped_images']} unreadable images were skipped: see result.json"
    return text


def main(args: Namespace) -> None:
    """The command."""
    say(f"{summary(run(args))}\nwrote {Path(args.out, 'result.json')}")
