"""Restoring an optimiser exactly."""

import copy
from typing import Any

import torch


def restore_optimizer(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Load ``state``, laying each tensor out like its parameter.

    Files store tensors contiguously, and fused kernels silently mispair values whose layouts
    differ.
    """
    optimizer.load_state_dict(copy.deepcopy(state))
    for parameter, values in optimizer.state.items():
        for name, value in values.items():
            if isinstance(value, torch.Tensor) and value.shape == parameter.shape:
                values[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
