"""The one loop under every command that writes a run folder: resume, step, save and report."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.storage import encoder_is_intact, save_encoder
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.files import write_json
from avalanche_ssocl.runtime.folder import RunFolder
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.runtime.progress import progress_bar
from avalanche_ssocl.runtime.record import result_header

log = logging.getLogger(__name__)


class Job(ABC):
    """Work that ends in a ``result.json``."""

    device: torch.device
    precision: str

    @abstractmethod
    def finish(self, folder: RunFolder) -> dict[str, Any]:
        """Its own entries of the result. It may write further files into ``folder``."""


class Training(Job):
    """A job that takes steps first, and can stop and carry on after any of them."""

    length: int | None
    """Its number of steps, if that is known."""

    @property
    @abstractmethod
    def step(self) -> int:
        """The steps taken so far."""

    @abstractmethod
    def start(self) -> None:
        """Do what comes before the first step of a new run."""

    @abstractmethod
    def steps(self) -> Iterator[dict[str, float]]:
        """Take the remaining steps. After each, yield any figures for the progress bar."""

    @abstractmethod
    def finished_encoder(self) -> Encoder:
        """The encoder to save."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """The checkpoint."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a checkpoint."""


def _train(job: Training, folder: RunFolder, progress: bool) -> int:
    """Take all remaining steps, and return the step that they started from."""
    state = folder.resume()
    if state is None:
        job.start()
        folder.save(0, job.state_dict)
    else:
        job.load_state_dict(state)
        log.info("resuming after batch %d", job.step)
    first = job.step
    with (
        progress_bar(folder.config["method"], job.length, first, progress) as bar,
        folder.training(lambda: job.step, job.state_dict),
    ):
        for figures in job.steps():
            bar.set_postfix(figures, refresh=False)
            bar.update()
            folder.after_step(job.step, job.state_dict)
        if folder.saved_step != job.step:
            folder.save(job.step, job.state_dict)
    return first


def saved_an_encoder(result: dict[str, Any]) -> bool:
    """Whether the run of ``result`` wrote one. In format 1, those that learned labels did not."""
    if result["format"] == 1:
        return "skipped_updates" in result
    return bool(result["config"]["command"] != "eval")


def _save_encoder(job: Training, folder: RunFolder) -> None:
    encoder = job.finished_encoder()
    folder.on_first_rank(lambda: save_encoder(encoder, folder.path))


def _restore_encoder(job: Training, folder: RunFolder, result: dict[str, Any]) -> None:
    """Write a finished run's encoder again from its last checkpoint."""
    state = folder.resume()
    if state is not None:
        job.load_state_dict(state)
    if job.step != result.get("batches", result["updates"]):
        raise ValueError(
            f"{folder.path} has lost its encoder and its last checkpoint: delete its result.json to"
            " train again"
        )
    log.info("its encoder was missing or damaged: writing it again")
    _save_encoder(job, folder)


def complete(
    job: Job,
    out: str | Path,
    config: dict[str, Any],
    checkpoint_every: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Carry out, resume or recall ``job`` in the folder ``out``, and return its result."""
    with RunFolder(out, config, checkpoint_every) as folder:
        result = distributed.collect(read_result(folder.path))[0]
        if result is not None:
            log.info("%s is already finished", folder.path)
            is_intact = distributed.collect(encoder_is_intact(folder.path))[0]
            if isinstance(job, Training) and saved_an_encoder(result) and not is_intact:
                _restore_encoder(job, folder, result)
            return result
        outcome = {}
        if isinstance(job, Training):
            outcome["resumed_from"] = _train(job, folder, progress)
        outcome |= job.finish(folder)
        if isinstance(job, Training):
            _save_encoder(job, folder)
        result = result_header(config, job.device, job.precision) | outcome
        folder.on_first_rank(lambda: write_json(folder.path / "result.json", result))
    return result
