"""A backbone as a chain of stages, for activation checkpointing and for REMIND's split."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_STEM = ("conv1", "bn1", "relu", "act1", "maxpool")
_LAYERS = ("layer1", "layer2", "layer3", "layer4")


def stages(model: nn.Module) -> list[nn.Module]:
    """The stem and blocks of a torchvision or timm ResNet, or the children of a ``Sequential``."""
    if isinstance(model, nn.Sequential):
        return list(model)
    if not all(hasattr(model, name) for name in ("conv1", "maxpool", *_LAYERS)):
        return []
    stem = nn.Sequential(*(getattr(model, name) for name in _STEM if hasattr(model, name)))
    return [stem, *(block for name in _LAYERS for block in getattr(model, name))]


def channels_first(output: Tensor) -> Tensor:
    """The map of a square image as ``(n, channels, side, side)``, from that or channels last."""
    is_last = output.shape[1] == output.shape[2] != output.shape[3]
    return output.movedim(3, 1) if is_last else output


def pooled(output: Tensor) -> Tensor:
    """Average a feature map over its positions, or tokens over their sequence."""
    if output.ndim == 4:
        return output.mean(dim=(2, 3))
    return output.mean(dim=1) if output.ndim == 3 else output


@contextmanager
def keeping_statistics(module: nn.Module) -> Iterator[None]:
    """Undo what the block does to ``module``'s batch-norm statistics."""
    saved = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, before in saved:
            buffer.data.copy_(before)  # Through .data, since autograd may hold the buffer.


def _recomputing(stage: nn.Module) -> tuple[Any, Any]:
    return nullcontext(), keeping_statistics(stage)


def run_checkpointed(chain: list[nn.Module], x: Tensor) -> Tensor:
    """Run ``chain``, keeping only each stage's input and recomputing the rest when needed."""
    for stage in chain:
        if any(True for _ in stage.parameters()):
            x = checkpoint(
                stage,
                x,
                use_reentrant=False,
                context_fn=partial(_recomputing, stage),
            )
        else:
            x = stage(x)
    return x


def saved_bytes(module: nn.Module, x: Tensor) -> tuple[Tensor, int]:
    """Run ``module``, and count the bytes that it holds for the backward pass."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
        output = module(x)
    return output, sum(storage.nbytes() for storage in storages.values())
