"""``ssocl sweep``: every cell of a grid, each in a process of its own."""

import multiprocessing
import multiprocessing.forkserver
import os
import re
import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from avalanche_ssocl.experiments.commands import COMMANDS
from avalanche_ssocl.experiments.grid import Cell, read_grid
from avalanche_ssocl.experiments.process import exit_status, set_up_process
from avalanche_ssocl.experiments.summaries import SUMMARIES
from avalanche_ssocl.runtime.console import say


def _shard(cells: list[Cell], which: str) -> list[Cell]:
    """Cells stay with the run they build on, so that shards never wait for each other."""
    match = re.fullmatch(r"(\d+)/(\d+)", which)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"--shard must be I/N with I from 1 to N, got {which!r}")
    origins = list(dict.fromkeys(cell.origin.name for cell in cells))
    mine = set(origins[int(match[1]) - 1 :: int(match[2])])
    return [cell for cell in cells if cell.origin.name in mine]


def _work(cell: Cell, out: Path, log: Path, environment: dict[str, str], folder: str) -> None:
    os.environ.update(environment)
    os.chdir(folder)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    set_up_process()
    arguments = cell.arguments(out)

    def work() -> None:
        say(SUMMARIES[cell.command](COMMANDS[cell.command](**arguments), arguments["out"]))

    raise SystemExit(exit_status(work))


def _launcher() -> Any:
    """Where possible, start a process that imports the libraries once for all cells."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["avalanche_ssocl.experiments.run"])
    multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _run(cell: Cell, out: Path, launcher: Any) -> str | None:
    """Run a cell, and return why it failed, if it did."""
    log = out / f"{cell.name}.log"
    process = launcher.Process(target=_work, args=(cell, out, log, dict(os.environ), os.getcwd()))
    process.start()
    try:
        process.join()
    finally:
        # If we were stopped, let the cell save. Windows would kill it, but gives it the Ctrl-C too.
        if sys.platform != "win32":
            process.terminate()
        process.join()
    if process.exitcode == 0:
        return None
    last = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
    return last if last.startswith("ssocl:") else f"exit status {process.exitcode}; see {log}"


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def _estimate(cells: list[Cell]) -> None:
    from avalanche_ssocl.experiments.estimate import Estimator

    total = 0.0
    with TemporaryDirectory() as scratch:
        estimator = Estimator(Path(scratch))
        for number, cell in enumerate(cells, start=1):
            seconds = estimator.seconds(cell)
            total += seconds
            say(f"[{number}/{len(cells)}] {cell.name}: roughly {_duration(seconds)}")
    say(f"in all, roughly {_duration(total)}")


def _run_all(cells: list[Cell], out: Path, launcher: Any) -> list[str]:
    """Run the cells in turn, and return the names of those that failed."""
    out.mkdir(parents=True, exist_ok=True)
    failures: list[str] = []
    began = time.monotonic()
    for number, cell in enumerate(cells, start=1):
        started = time.monotonic()
        if cell.parent and cell.parent.name in failures:
            outcome: str | None = f"it builds on {cell.parent.name}, which failed"
        else:
            outcome = _run(cell, out, launcher)
        if outcome:
            failures.append(cell.name)
        else:
            left = (time.monotonic() - began) / number * (len(cells) - number)
            outcome = f"done in {_duration(time.monotonic() - started)}"
            outcome += f"; {_duration(left)} left at this pace" if number < len(cells) else ""
        say(f"[{number}/{len(cells)}] {cell.name}: {outcome}")
    return failures


def run_grid(grid: Path, out: Path, shard: str, dry_run: bool) -> None:
    """Run the unfinished cells of one shard of a grid, or only time a little of each."""
    launcher = None if dry_run else _launcher()  # It imports while the cells are checked.
    cells = _shard(read_grid(grid), shard)
    from avalanche_ssocl.experiments.cells import CellChecker  # It imports torch.

    checker = CellChecker(out)
    waiting: dict[str, Cell] = {}
    for cell in cells:
        if not checker.is_finished(cell) or (cell.parent and cell.parent.name in waiting):
            waiting[cell.name] = cell
    for problem, name in checker.problems.items():
        if dry_run:
            raise ValueError(f"{name} cannot run: {problem}")
        say(f"{name} will fail: {problem}")
    say(f"{len(cells)} cells, {len(cells) - len(waiting)} finished")
    if not waiting:
        return
    if dry_run:
        _estimate(list(waiting.values()))
        return
    failures = _run_all(list(waiting.values()), out, launcher)
    if failures:
        raise ValueError(f"{len(failures)} of {len(cells)} cells failed, such as {failures[0]}")
