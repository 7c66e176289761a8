"""Choosing a device and a precision."""

from collections.abc import Callable

import psutil
import torch
from torch import Tensor

PRECISIONS = ("auto", "float32", "bfloat16")


def resolve_device(device: str | torch.device | None = None) -> torch.device:
    """Return the named device. ``None`` and ``"auto"`` take CUDA where there is one."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise ValueError(f"unknown device {device!r}: use cpu, cuda or cuda:N") from None
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"unsupported device {device!r}: use cpu, cuda or cuda:N")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device!r} is not available on this machine")
    return chosen


def resolve_precision(precision: str, device: torch.device) -> str:
    """Resolve ``"auto"`` to bfloat16 where it is native; emulated, it is slower than float32."""
    if precision not in PRECISIONS:
        raise ValueError(f"unknown precision {precision!r}: use {', '.join(PRECISIONS)}")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context in which networks run. ``"float32"`` also switches an outer autocast off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def at_least_float32(tensor: Tensor) -> Tensor:
    """Promote half precision, and leave float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def free_memory(device: torch.device) -> int:
    """Bytes that can still be allocated on ``device``."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(psutil.virtual_memory().available)


def in_pieces(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a frozen network. A CPU gets a few images at a time, which stay in its cache."""
    if x.is_cuda or x.ndim != 4:
        return function(x)
    at_once = max(8, 2**17 // (x.shape[2] * x.shape[3]))
    return torch.cat([function(piece) for piece in x.split(at_once)])
