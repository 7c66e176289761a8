"""The output folder of a run: one writer, one configuration, and checkpoints."""

import logging
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.choices import RUN_SETTINGS
from avalanche_ssocl.runtime.files import SCRATCH_PREFIX, load_state, save_state, write_json
from avalanche_ssocl.runtime.first_settings import FLAGS, with_settings
from avalanche_ssocl.runtime.formats import (
    RUN_PICTURES,
    DamagedFileError,
    DataUnavailableError,
    read_config,
)

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 60
_OUR_FILES = (
    "config.json",
    "result.json",
    "metrics.csv",
    "checkpoint*",
    "encoder.*",
    "classifier.safetensors",
    *RUN_PICTURES,
)
_CHECKPOINTS = "checkpoint-" + "[0-9]" * 9 + ".safetensors"
LOCATIONS = ("data", "root", "encoder", "encoder_origin")
"""Settings that may change when files move, since a digest beside each one stands for it."""
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def _describe_change(key: str, before: Any, now: Any) -> str:
    if key == "data_digest":
        return "data_digest: the images or their labels have changed"
    if key == "encoder_digest":
        return "encoder_digest: the encoder's weights have changed"
    return f"{key} was {before!r}, now {now!r}"


def _changes(stored: dict[str, Any], config: dict[str, Any]) -> list[str]:
    """How the run that ``config`` describes differs from the ``stored`` one."""
    ignored = {"settings", "set"}
    if "format" in stored:  # Format 1 hashed no content.
        ignored.update(LOCATIONS)
    before, now = dict(stored), dict(config)
    if "settings" in stored and "settings" in config:
        # A release may add a setting, with a default that changes nothing.
        ignored.update(FLAGS)
        shared = (stored["settings"].keys() | config["set"].keys()) - set(RUN_SETTINGS)
        before |= {f"the setting {name}": stored["settings"].get(name) for name in shared}
        now |= {f"the setting {name}": config["settings"].get(name) for name in sorted(shared)}
    return [
        _describe_change(key, before.get(key), value)
        for key, value in now.items()
        if key not in ignored and before.get(key) != value
    ]


class RunFolder:
    """A folder that one run owns while it is inside the ``with`` block. Only rank 0 writes.

    Args:
        path: The folder, created if absent.
        config: What identifies the run. A folder that holds another run's work is refused.
        every: Steps between checkpoints. By default, one a minute.
    """

    def __init__(self, path: str | Path, config: dict[str, Any], every: int | None = None) -> None:
        self.path, self.config, self.every = Path(path), config, every
        self.writes = distributed.rank() == 0
        self._exit = ExitStack()
        self._stop = False
        self._last_step: int | None = None
        self.saved_step: int | None = None
        self._saved_at = time.monotonic()

    def __enter__(self) -> "RunFolder":
        try:
            self.on_first_rank(self._claim)
        except BaseException:
            self._exit.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def on_first_rank(self, action: Callable[[], object]) -> None:
        """Run ``action`` where files are written, and fail on every rank if it fails there."""
        failure = None
        try:
            if self.writes:
                action()
        except (OSError, ValueError, FloatingPointError) as error:
            failure = error
        if first := distributed.collect(failure)[0]:
            raise first

    def _claim(self) -> None:
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file, not a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._exit.enter_context(FileLock(self.path / ".ssocl.lock", timeout=0))
        except Timeout:
            raise ValueError(f"another run is writing to {self.path}") from None
        stored = read_config(self.path)
        in_the_way = [path for pattern in _OUR_FILES for path in self.path.glob(pattern)]
        if stored is None and in_the_way:
            raise ValueError(
                f"{self.path} holds files that no run of ours wrote, such as {in_the_way[0].name}:"
                " use a new folder"
            )
        if stored and (self.checkpoints() or (self.path / "result.json").exists()):
            changes = _changes(with_settings(stored), self.config)
            if changes:
                raise ValueError(
                    f"{self.path} holds a different run ({'; '.join(changes)}): use a new folder"
                )
        else:
            write_json(self.path / "config.json", self.config)
        for leftover in self.path.glob(SCRATCH_PREFIX + "*"):
            shutil.rmtree(leftover)

    def checkpoints(self) -> list[Path]:
        """Finished checkpoints, oldest first."""
        return sorted(self.path.glob(_CHECKPOINTS))

    def resume(self) -> dict[str, Any] | None:
        """The newest readable checkpoint, or ``None`` for a new run."""
        found = self.checkpoints()
        for path in reversed(found):
            try:
                state: dict[str, Any] = load_state(path)
            except DamagedFileError as error:
                if path == found[0]:
                    raise DamagedFileError(
                        f"{error}, and there is no earlier checkpoint: delete it to start again"
                    ) from error
                log.warning("%s: using the previous checkpoint", error)
            else:
                return state
        return None

    def save(self, step: int, state: Callable[[], dict[str, Any]]) -> None:
        """Write a checkpoint, and keep the one before it."""

        def write() -> None:
            path = self.path / f"checkpoint-{step:09d}.safetensors"
            earlier = [old for old in self.checkpoints() if old < path]
            try:
                save_state(path, state())
            except OSError as error:
                if not earlier:
                    raise
                usable = f"the previous checkpoint, {earlier[-1].name}, is still usable"
                raise OSError(f"{error}; {usable}") from error
            for old in earlier[:-1]:
                old.unlink()

        self.on_first_rank(write)
        self._saved_at = time.monotonic()
        self.saved_step = step

    def after_step(self, step: int, state: Callable[[], dict[str, Any]]) -> None:
        """Save if a checkpoint is due. After a signal to stop, save and stop."""
        self._last_step = step
        late = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        due = step % self.every == 0 if self.every else late
        flags = distributed.collect((due, self._stop))
        due, stop = (any(column) for column in zip(*flags, strict=True))
        if due or stop:
            self.save(step, state)
        if stop:
            raise KeyboardInterrupt(f"saved at step {step}: run the same command to resume")

    @contextmanager
    def training(
        self, step: Callable[[], int], state: Callable[[], dict[str, Any]]
    ) -> Iterator[None]:
        """Keep the finished steps if a signal stops the block, or its next batch cannot be read."""
        with self._deferring_signals():
            try:
                yield
            except DataUnavailableError:
                # Other ranks would not join in saving, and a half-finished step must not be saved.
                if distributed.world_size() == 1 and step() == self._last_step:
                    self.save(step(), state)
                raise

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """Hold Ctrl-C, SIGTERM and SIGHUP until `after_step`. A second Ctrl-C stops at once."""

        def request_stop(number: int, frame: object) -> None:
            if self._stop and number == signal.SIGINT:
                raise KeyboardInterrupt
            self._stop = True

        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for name in _STOP_SIGNALS:
                    number = getattr(signal, name, None)  # Windows has no SIGHUP.
                    if number is None:
                        continue
                    if name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN:
                        continue  # Started by nohup, to outlive the terminal.
                    restore.callback(signal.signal, number, signal.signal(number, request_stop))
            yield
        if any(distributed.collect(self._stop)):
            raise KeyboardInterrupt("training is saved: run the same command to finish")
