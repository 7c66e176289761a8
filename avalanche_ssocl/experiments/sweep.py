"""``ssocl sweep``: every cell of a grid, each in a process of its own."""

import multiprocessing
import multiprocessing.forkserver
import os
import re
import time
from argparse import Namespace
from datetime import timedelta
from pathlib import Path
from typing import Any

from avalanche_ssocl.experiments import cli
from avalanche_ssocl.experiments.grid import Cell, read_grid


def _shard(cells: list[Cell], which: str) -> list[Cell]:
    """Cells stay with the run they build on, so that shards never wait for each other."""
    match = re.fullmatch(r"(\d+)/(\d+)", which)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"--shard must be I/N with I from 1 to N, got {which!r}")
    origins = list(dict.fromkeys(cell.origin.name for cell in cells))
    mine = set(origins[int(match[1]) - 1 :: int(match[2])])
    return [cell for cell in cells if cell.origin.name in mine]


def _work(arguments: list[str], log: Path, environment: dict[str, str], folder: str) -> None:
    os.environ.update(environment)
    os.chdir(folder)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    raise SystemExit(cli.main(arguments))


def _launcher() -> Any:
    """Where possible, start a process that imports the libraries once, while we estimate."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["avalanche_ssocl.experiments.run"])
    multiprocessing.forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _run(cell: Cell, out: Path, launcher: Any) -> str | None:
    """Run a cell, and return why it failed, if it did."""
    log = out / f"{cell.name}.log"
    process = launcher.Process(
        target=_work, args=(cell.arguments(out), log, dict(os.environ), os.getcwd())
    )
    process.start()
    try:
        process.join()
    finally:
        process.terminate()  # If we were stopped, this lets the cell save first.
        process.join()
    if process.exitcode == 0:
        return None
    last = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
    return last if last.startswith("ssocl:") else f"exit status {process.exitcode}; see {log}"


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def main(args: Namespace) -> None:
    """The command."""
    out, cells = Path(args.out).resolve(), _shard(read_grid(Path(args.grid)), args.shard)
    launcher = None if args.dry_run else _launcher()
    # These are slow to import, so they come after the grid's own checks.
    from avalanche_ssocl.experiments.cells import CellChecker
    from avalanche_ssocl.experiments.estimate import estimate_seconds

    checker = CellChecker(out)
    unfinished: set[str] = set()
    for cell in cells:
        if not checker.is_finished(cell) or (cell.parent and cell.parent.name in unfinished):
            unfinished.add(cell.name)
    waiting = [cell for cell in cells if cell.name in unfinished]
    if not waiting:
        return cli.say(f"{len(cells)} cells, {len(cells)} finished")
    for problem, name in checker.problems.items():
        if args.dry_run:
            raise ValueError(f"{name} cannot run: {problem}")
        cli.say(f"{name} will fail: {problem}")
    estimates = [estimate_seconds(cell) for cell in waiting]
    cli.say(
        f"{len(cells)} cells, {len(cells) - len(waiting)} finished;"
        f" the rest should take roughly {_duration(sum(estimates))}"
    )
    failures: list[str] = []
    for number, (cell, estimate) in enumerate(zip(waiting, estimates, strict=True), start=1):
        heading = f"[{number}/{len(waiting)}] {cell.name}"
        if args.dry_run:
            cli.say(f"{heading}: roughly {_duration(estimate)}")
            continue
        out.mkdir(parents=True, exist_ok=True)
        started = time.monotonic()
        if cell.parent and cell.parent.name in failures:
            failure: str | None = f"it builds on {cell.parent.name}, which failed"
        else:
            failure = _run(cell, out, launcher)
        if failure:
            failures.append(cell.name)
        cli.say(f"{heading}: {failure or f'done in {_duration(time.monotonic() - started)}'}")
    if failures:
        raise ValueError(f"{len(failures)} of {len(cells)} cells failed, such as {failures[0]}")
