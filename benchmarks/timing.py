"""What the benchmarks share."""

import argparse
import sys
import time

import torch

from avalanche_ssocl.runtime.device import resolve_precision
from avalanche_ssocl.runtime.record import processor_name


def seconds(action, repeats=1):
    """The shortest of several timings."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - started)
    return best


def describe_machine(device="cpu"):
    device = torch.device(device)
    print(
        f"{processor_name(device)}, {torch.get_num_threads()} threads, torch {torch.__version__},"
        f" automatic precision {resolve_precision('auto', device)}",
        file=sys.stderr,
    )


def run_parts(about, *parts):
    """Run every part, or the one that ``--only`` names."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    only = parser.parse_args().only
    describe_machine()
    for part in parts:
        if only in (None, part.__name__):
            part()
