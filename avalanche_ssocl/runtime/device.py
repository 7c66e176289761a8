"""Choosing a device and a precision, and moving tensors there."""

import os
from collections.abc import Callable

import psutil
import torch
from torch import Tensor

from avalanche_ssocl.runtime import compat, distributed
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.choices import PRECISIONS
from avalanche_ssocl.runtime.tensors import in_chunks

_DEVICES = "use cpu, cuda, cuda:N or mps"
_AMPERE = 8
"""The first CUDA compute capability with bfloat16."""
_CPU_CACHE_PIXELS = 2**17
_LEAST_PIECE = 8


def resolve_device(device: str | torch.device | None = None) -> torch.device:
    """Return the named device. ``None`` and ``"auto"`` take CUDA where there is one.

    Under torch.distributed, a bare ``"cuda"`` is this rank's own GPU.
    """
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise ValueError(f"unknown device {device!r}: {_DEVICES}") from None
    if chosen.type not in ("cpu", "cuda", "mps"):
        raise ValueError(f"unsupported device {device!r}: {_DEVICES}")
    no_cuda = chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count()
    if no_cuda or (chosen.type == "mps" and not torch.backends.mps.is_available()):
        raise ValueError(f"device {device!r} is not available on this machine")
    if chosen.type == "cuda" and chosen.index is None and distributed.world_size() > 1:
        return _own_gpu()
    return chosen


def _own_gpu() -> torch.device:
    """The GPU that the script has set, or else the one that goes with this rank."""
    if torch.cuda.current_device() == 0:
        local_rank = int(os.environ.get("LOCAL_RANK", distributed.rank()))
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def resolve_precision(precision: str, device: torch.device) -> str:
    """Resolve ``"auto"`` to bfloat16 where it is native; emulated, it is slower than float32."""
    if one_of("precision", precision, PRECISIONS) != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= _AMPERE
    else:
        native = device.type == "cpu" and compat.cpu_has_bfloat16()
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context in which networks run. ``"float32"`` also switches an outer autocast off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """``tensor`` on ``device``. The host does not wait for a copy to a CUDA device."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def in_float64(tensor: Tensor) -> Tensor:
    """``tensor`` in double precision. Apple's GPUs have none, so theirs comes to the CPU."""
    return tensor.cpu().double() if tensor.is_mps else tensor.double()


def free_memory(device: torch.device) -> int:
    """Bytes that can still be allocated on ``device``. Apple's GPUs share the host's memory."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(psutil.virtual_memory().available)


def in_pieces(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a network that is not learning. A CPU gets as many images as stay in its cache."""
    if not x.is_cpu or x.ndim != 4:
        return network(x)
    at_once = max(_LEAST_PIECE, _CPU_CACHE_PIXELS // (x.shape[2] * x.shape[3]))
    return in_chunks(network, x, at_once)
