"""Splitting a batch across torch.distributed ranks and joining it again.

Ranks hold the same buffer and draw the same random numbers. Each runs the backbone on its share
of a batch, and everything after the backbone sees the joined batch. With one process, all of
these functions do nothing.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


def world_size() -> int:
    """The number of ranks."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's rank."""
    return dist.get_rank() if world_size() > 1 else 0


@contextmanager
def launched(device: torch.device) -> Iterator[torch.device]:
    """Join the process group if torchrun started us, and yield this rank's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def share(batch: Tensor) -> Tensor:
    """This rank's rows. Shares are equal: the last ones wrap round, and `join` drops the excess."""
    if world_size() == 1:
        return batch
    each = math.ceil(len(batch) / world_size())
    rows = torch.arange(rank() * each, (rank() + 1) * each, device=batch.device)
    return batch[rows % len(batch)]


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        parts = [local.new_empty(local.shape) for _ in range(world_size())]
        dist.all_gather(parts, local.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Every rank holds the whole loss, and DistributedDataParallel averages where we need a sum.
        return gradient.chunk(world_size())[rank()] * world_size()


def join(local: Tensor, size: int, dim: int = 0) -> Tensor:
    """Undo `share` along ``dim`` for a batch of ``size`` rows, with gradients."""
    if world_size() == 1:
        return local
    joined: Tensor = _Join.apply(local.movedim(dim, 0))
    return joined[:size].movedim(0, dim)


def collect(value: T) -> list[T]:
    """Every rank's ``value``, in rank order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def gather_rows(rows: Tensor) -> list[Tensor]:
    """Every rank's CPU tensor, in rank order, sent as raw values. Their lengths may differ."""
    forms = collect((rows.shape, rows.dtype))
    shape, dtype = max(forms, key=lambda form: form[0][0])
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"  # NCCL carries nothing else.
    padded = torch.zeros(shape, dtype=dtype, device=device)
    if len(rows):
        padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in forms]
    dist.all_gather(parts, padded)
    return [part[: own[0]].cpu() for part, (own, _) in zip(parts, forms, strict=True)]


def agree_on_statistics(module: nn.Module) -> None:
    """Give every rank the first rank's batch-norm statistics."""
    if world_size() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)


def merged(values: dict[str, T]) -> dict[str, T]:
    """The union of every rank's dictionary, sorted by key."""
    return dict(sorted({key: v for part in collect(values) for key, v in part.items()}.items()))
