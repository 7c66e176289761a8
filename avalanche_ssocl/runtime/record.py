"""The part of ``result.json`` that every command shares."""

import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from avalanche_ssocl import __version__
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.formats import RESULT_FORMAT


def processor_name(device: torch.device) -> str:
    """The GPU or CPU that does the work."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def peak_memory_mb(device: torch.device) -> float:
    """The most that this process has held: on the GPU if one is used, else in RAM."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def result_header(config: dict[str, Any], device: torch.device, precision: str) -> dict[str, Any]:
    """The format, the configuration, and what the run ran on."""
    libraries = ("avalanche-lib", "lightly", "torch", "torchvision", "numpy")
    versions = {"avalanche-ssocl": __version__, "python": platform.python_version()}
    return {
        "format": RESULT_FORMAT,
        "config": config,
        **({"settings": config["settings"]} if "settings" in config else {}),
        "versions": versions | {name: metadata.version(name) for name in libraries},
        "machine": {
            "processor": processor_name(device),
            "threads": torch.get_num_threads(),
            "ranks": distributed.world_size(),
            "precision": precision,
        },
        "peak_memory_mb": round(peak_memory_mb(device), 1),
    }
