"""Small operations on tensors that many parts share."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor


def unit(vectors: Tensor) -> Tensor:
    """Scale the last axis to length one, in float32 or better."""
    wide = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    return F.normalize(wide, dim=-1)


def all_finite(tensors: Iterable[Tensor]) -> bool:
    """Whether every value is finite. It waits for the device once."""
    present = [t.detach() for t in tensors if t.is_floating_point() and t.numel()]
    return not present or bool(torch.stack(torch._foreach_norm(present)).isfinite().all())


def in_chunks(function: Callable[[Tensor], Tensor], x: Tensor, size: int) -> Tensor:
    """Apply ``function`` to ``size`` rows of ``x`` at a time, and join the results."""
    return torch.cat([function(chunk) for chunk in x.split(size)])
