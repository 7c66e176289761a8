"""The ``ssocl`` command, which calls the functions of `commands`."""

import argparse
import ast
import functools
import inspect
import json
from collections.abc import Sequence
from typing import Any, NoReturn

from avalanche_ssocl import __version__
from avalanche_ssocl.experiments.commands import COMMANDS
from avalanche_ssocl.experiments.options import check_options, defaults_of, flag, options_of
from avalanche_ssocl.experiments.process import exit_status, set_up_process
from avalanche_ssocl.experiments.summaries import SUMMARIES
from avalanche_ssocl.runtime.console import say


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _setting(text: str) -> tuple[str, Any]:
    """Read ``KEY=VALUE``. The value is JSON or a Python literal, or else plain text."""
    key, equals, value = text.partition("=")
    if not equals or not value:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    key = key.strip().replace("-", "_")
    for read in (json.loads, ast.literal_eval):
        try:
            return key, read(value)
        except (ValueError, SyntaxError):
            continue
    return key, value


def _add_options(parser: argparse.ArgumentParser, command: Any) -> None:
    defaults = defaults_of(command)
    for name, option in options_of(command).items():
        default = defaults[name]
        # Only the demo has a folder of its own: elsewhere, work without one would be lost.
        needs_out = name == "out" and command is not COMMANDS["demo"]
        required = default is inspect.Parameter.empty or needs_out
        shown = f" (default: {default})" if not required and default not in (None, "") else ""
        if name == "method" and command is COMMANDS["run"]:  # --continue-from can stand for it.
            required, shown = False, ""
        spec: dict[str, Any] = {"required": required, "help": option.help + shown}
        if option.kind is bool:
            spec = {"action": "store_true", "help": option.help}
        elif isinstance(option.kind, type):
            spec |= {"type": option.kind, "metavar": "N" if option.kind is int else None}
        else:
            spec["choices"] = option.kind
        parser.add_argument(flag(name), default=argparse.SUPPRESS, **spec)


@functools.cache
def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ssocl", description="Learn from image streams seen once, without labels."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {}
    for name, command in COMMANDS.items():
        about = (command.__doc__ or "").partition("\n")[0]
        parsers[name] = subparsers.add_parser(
            name, help=about, description=about, allow_abbrev=False
        )
        _add_options(parsers[name], command)
    parsers["run"].add_argument(
        "--set",
        action="append",
        type=_setting,
        default=argparse.SUPPRESS,
        metavar="KEY=VALUE",
        help="any argument of the method's constructor; may be repeated",
    )
    parsers["sweep"].add_argument("grid", help="a TOML file")
    parsers["report"].add_argument("folders", nargs="+", help="runs, or folders that hold runs")
    return parser


def parse(arguments: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    """Read and check a command line. Returns the command's name, and its function's arguments."""
    options = vars(_parser().parse_args(arguments))
    name = options.pop("command")
    if name == "run":
        options.setdefault("method", None)
    if "set" in options:
        options["settings"] = dict(options.pop("set"))
    check_options(COMMANDS[name], options, flag)
    return name, options


def _execute(arguments: Sequence[str] | None) -> None:
    name, options = parse(arguments)
    set_up_process()
    returned = COMMANDS[name](**options)
    if name in SUMMARIES:
        say(SUMMARIES[name](returned, options["out"]))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    return exit_status(functools.partial(_execute, arguments))
