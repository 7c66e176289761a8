"""Making an update fit in memory before training starts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.encoder import Encoder
from avalanche_ssocl.models.stages import keeping_statistics, saved_bytes
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.device import autocast, free_memory

_USABLE = 0.9
_BACKWARD_SLACK = 1.25
"""Peak over stored activations, for the gradients that flow through them."""


def _bytes_per_view(module: nn.Module, x: Tensor) -> tuple[Tensor, float]:
    """Compare two batch sizes, so that stored weights cancel."""
    output, for_two = saved_bytes(module, x.clone())
    _, for_four = saved_bytes(module, torch.cat([x, x]))
    return output.detach(), (for_four - for_two) / len(x)


def check_buffer_fits(images: int, size: int, device: torch.device) -> None:
    """Refuse a buffer that has yet to take more ``images`` of ``size`` px than memory can hold."""
    need, free = images * 3 * size**2, free_memory(device)
    if need > free:
        raise MemoryError(
            f"a buffer of {images:,} images of {size} px needs {need / 1e9:.1f} GB, and"
            f" {free / 1e9:.1f} GB is free: lower mem_size (--mem-size) or the image size"
        )


def fit_in_memory(encoder: Encoder, views: Sequence[tuple[int, int]], precision: str) -> None:
    """Switch on activation checkpointing if it is needed, and refuse if even that is not enough.

    Args:
        encoder: The encoder to be trained.
        views: The number and the side of the views in one update, for each size.
        precision: The precision of that update.
    """
    device = encoder.mean.device
    # Ranks must all choose alike: recomputing a synchronised batch norm takes every one of them.
    free = min(distributed.collect(free_memory(device))) * _USABLE
    plain = checkpointed = 0.0
    chain = encoder.chain()
    with keeping_statistics(encoder), autocast(device, precision):
        for count, size in views:
            x = encoder.normalise(encoder.test_pattern(size))
            pixels = 2 * x[0].nbytes
            plain += count * (pixels + _BACKWARD_SLACK * _bytes_per_view(encoder.features, x)[1])
            inputs = peak = 0.0
            for stage in chain:
                inputs += x[0].nbytes
                x, stored = _bytes_per_view(stage, x)
                peak = max(peak, inputs + 1.5 * stored)
            checkpointed += count * (pixels + peak)
    if plain <= free:
        return
    if chain and checkpointed <= free:
        encoder.use_checkpointing()
        return
    need = min(plain, checkpointed) if chain else plain
    raise MemoryError(
        f"an update of {sum(count for count, _ in views)} views needs about {need / 1e9:.1f} GB"
        f"{' even with activation checkpointing' if chain else ''}, and {free / 1e9:.1f} GB is"
        " free: lower n_views (--views), the batch size or the image size (--image-size)"
    )
