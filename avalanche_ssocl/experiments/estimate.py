"""How long a sweep's cells will take, from timing a little of each."""

import contextlib
import io
import logging
import math
from pathlib import Path
from typing import Any

from avalanche_ssocl.data import ImageData
from avalanche_ssocl.data.catalogue import is_video
from avalanche_ssocl.experiments.cells import data_of
from avalanche_ssocl.experiments.commands import COMMANDS
from avalanche_ssocl.experiments.grid import Cell
from avalanche_ssocl.experiments.inputs import DataChoice
from avalanche_ssocl.experiments.pretrain import Schedule
from avalanche_ssocl.runtime.formats import read_result

SAMPLE_IMAGES = 1000
"""A trial uses about this many training images, and a quarter as many test images."""
SLOW_SECONDS = 2
"""A trial that trains for longer than this is enough."""
FEW_BATCHES = 10
_SAME_COST = ("out", "seed", "class_order_seed", "order", "encoder")


def _shorter(limit: int | None, count: int) -> int:
    return count if limit is None else min(limit, count)


def _training_seconds(result: dict[str, Any], total: int) -> float:
    """The time of ``total`` batches, at the pace of a trial's second half.

    The first half pays for warming up, and has little to replay.
    """
    half, curve = result["config"]["eval_every"], result["curve"]
    done, seconds = max(1, result["batches"]), result["train_seconds"]
    pace = seconds / done
    if curve and done == 2 * half:
        first_half = next(point["train_seconds"] for point in curve if point["batches"] == half)
        pace = (seconds - first_half) / half
    return float(seconds + pace * (total - done))


class Estimator:
    """Runs cut-down cells inside the folder ``scratch``. Cells that cost alike share a trial."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._data: dict[DataChoice, ImageData] = {}
        self._trials: dict[str, tuple[Path, float]] = {}

    def seconds(self, cell: Cell) -> float:
        """The time of the whole cell. A video, of unknown length, counts for a few batches."""
        return self._trial(cell)[1]

    def _trial(self, cell: Cell) -> tuple[Path, float]:
        """The trial's folder, and the time that it projects."""
        arguments = cell.arguments(self.scratch)
        if cell.parent:
            arguments["encoder"] = self._trial(cell.parent)[0]
        costly = {key: value for key, value in arguments.items() if key not in _SAME_COST}
        key = repr((cell.command, costly, arguments.get("encoder")))
        if key not in self._trials:
            trial = {"run": self._run, "pretrain": self._pretrain, "eval": self._evaluate}
            logging.disable(logging.INFO)
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    self._trials[key] = trial[cell.command](arguments)
            finally:
                logging.disable(logging.NOTSET)
        return self._trials[key]

    def _open(self, arguments: dict[str, Any]) -> tuple[ImageData, dict[str, Any]]:
        """The cell's data, and the options that cut it down to a sample."""
        images = data_of(arguments)
        if images not in self._data:
            self._data[images] = images.open()
        data = self._data[images]
        per_class = math.ceil(SAMPLE_IMAGES / max(1, arguments.get("classes", len(data.classes))))
        return data, {"per_class": _shorter(images.per_class, per_class)}

    def _scoring_seconds(
        self, arguments: dict[str, Any], data: ImageData, result: dict[str, Any]
    ) -> float:
        """One evaluation of all of ``data``, from those of a sample."""
        if not data.test:
            return 0.0
        bank = _shorter(arguments.get("bank_size"), len(data.train)) if result["bank_size"] else 0
        scored = (result["bank_size"] or 0) + result["test_size"]
        each: float = result["eval_seconds"] / len(result.get("curve", [None])) / scored
        return each * (bank + len(data.test))

    def _run(self, arguments: dict[str, Any]) -> tuple[Path, float]:
        if is_video(arguments["data"]):
            result = COMMANDS["run"](**arguments | {"max_batches": FEW_BATCHES})
            return arguments["out"], result["train_seconds"]
        data, sample = self._open(arguments)
        sample |= {"test_size": SAMPLE_IMAGES // 4, "cache": "none"}

        def trial(half: int) -> tuple[Path, dict[str, Any]]:
            out = arguments["out"] / str(half)
            halves = {"max_batches": 2 * half, "eval_every": half, "out": out}
            return out, COMMANDS["run"](**arguments | sample | halves)

        out, result = trial(1)
        # With a fraction of an update for each batch, only whole rounds show the pace.
        half = math.ceil(1 / result["settings"].get("rehearsals", 1))
        if result["train_seconds"] <= SLOW_SECONDS:
            half *= FEW_BATCHES // 2
        if half > 1:
            out, result = trial(half)
        config = result["config"]
        streamed = len(data.train) * (1 - (config["validation"] or 0))
        total = _shorter(arguments.get("max_batches"), math.ceil(streamed / config["batch_size"]))
        evaluations = 2 + (total - 1) // arguments.get("eval_every", total)
        evaluations += (config["experiences"] or 1) - 1
        training = _training_seconds(result, total)
        return out, training + evaluations * self._scoring_seconds(arguments, data, result)

    def _pretrain(self, arguments: dict[str, Any]) -> tuple[Path, float]:
        data, sample = self._open(arguments)
        COMMANDS["pretrain"](**arguments | sample | {"epochs": 1, "eval_every": None})
        result = read_result(arguments["out"])
        assert result is not None
        share = len(result["classes"]) / len(data.classes) if data.classes else 1
        schedule = Schedule(arguments["method"], arguments.get("epochs"), None, None, None)
        epochs = schedule.budget(len(data.train), len(data.classes), data.image_size).epochs
        each = result["train_seconds"] / (result["updates"] * result["config"]["batch_size"])
        return arguments["out"], each * share * len(data.train) * epochs

    def _evaluate(self, arguments: dict[str, Any]) -> tuple[Path, float]:
        data, sample = self._open(arguments)
        sample |= {"test_size": SAMPLE_IMAGES // 4, "cache": "none"}
        result = COMMANDS["eval"](**arguments | sample)
        return arguments["out"], self._scoring_seconds(arguments, data, result)
