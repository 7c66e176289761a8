"""The ``ssocl`` command."""

import argparse
import functools
import importlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from avalanche_ssocl import __version__
from avalanche_ssocl.experiments.options import OPTIONS, check_method_options, flag
from avalanche_ssocl.runtime.checks import at_least, at_most
from avalanche_ssocl.runtime.console import Forgiving, is_first_rank
from avalanche_ssocl.runtime.names import printable

COMMANDS = {
    "demo": "learn from a small stream in about two minutes",
    "run": "learn from one pass over a stream",
    "pretrain": "pre-train an encoder offline",
    "eval": "score an encoder by k-NN or a linear probe",
    "embed": "write the features of a folder of images",
    "sweep": "run a grid of experiments",
    "report": "turn run folders into a page, tables and figures",
}
_MOST_PIXELS = 2**30


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


@functools.cache
def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ssocl", description="Learn from image streams seen once, without labels."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        for name, about in COMMANDS.items()
    }
    for command, options in OPTIONS.items():
        for name, option in options.items():
            shown = "" if option.default is None else f" (default: {option.default})"
            spec: dict[str, Any] = {"default": option.default, "required": option.required}
            if option.kind is bool:
                spec = {"action": "store_true"}
            elif isinstance(option.kind, type):
                spec |= {"type": option.kind, "metavar": "N" if option.kind is int else None}
            else:
                spec["choices"] = option.kind
            parsers[command].add_argument(flag(name), help=option.help + shown, **spec)
    parsers["sweep"].add_argument("grid", help="a TOML file")
    parsers["sweep"].add_argument("--out", required=True, help="the folder for every run")
    parsers["sweep"].add_argument("--shard", default="1/1", help="I/N runs the I-th of N parts")
    parsers["sweep"].add_argument("--dry-run", action="store_true", help="only list and estimate")
    parsers["report"].add_argument("folders", nargs="+", help="runs, or folders that hold runs")
    parsers["report"].add_argument("--out", required=True, help="the folder for the report")
    return parser


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Read and check a command line."""
    args = _parser().parse_args(arguments)
    if empty := [name for name, value in vars(args).items() if value == ""]:
        raise ValueError(f"{flag(empty[0])} is empty")
    for name, option in OPTIONS.get(args.command, {}).items():
        if option.minimum is not None:
            at_least(option.minimum, **{flag(name): getattr(args, name)})
        if option.maximum is not None:
            at_most(option.maximum, **{flag(name): getattr(args, name)})
    check_method_options(args)
    return args


def _show_messages() -> None:
    """Print our own notes on the first rank, and keep libraries' notices out of the way."""
    warnings.filterwarnings("ignore", module="qpsolvers")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    log = logging.getLogger("avalanche_ssocl")
    log.handlers, log.propagate = [logging.StreamHandler(Forgiving(sys.stderr))], False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)


def _allow_large_photos() -> None:
    """Pillow's own limit is below a 200-megapixel phone's. It refuses at twice this setting."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = _MOST_PIXELS // 2


def say(text: str) -> None:
    """Print a result, once however many ranks there are."""
    if is_first_rank():
        Forgiving(sys.stdout).write(printable(text) + "\n")


def _complain(text: str) -> None:
    Forgiving(sys.stderr).write(f"ssocl: {printable(text)}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. ``SSOCL_DEBUG=1`` shows tracebacks."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args = parse(arguments)
        _show_messages()
        _allow_large_photos()
        # Huge pages spare Linux a page fault for every 4 KiB of activations. torch reads this once.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        name = {"eval": "evaluate"}.get(args.command, args.command)
        importlib.import_module(f"avalanche_ssocl.experiments.{name}").main(args)
    except KeyboardInterrupt as stop:
        _complain(f"stopped; {str(stop) or 'run the same command to resume'}")
        return 130
    except Exception as error:
        if os.environ.get("SSOCL_DEBUG"):
            raise
        ours = (ValueError, OSError, MemoryError, ImportError, FloatingPointError)
        kind = "" if isinstance(error, ours) else f"{type(error).__name__}: "
        _complain(f"error: {kind}{' '.join(str(error).split())}")
        return 2
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
