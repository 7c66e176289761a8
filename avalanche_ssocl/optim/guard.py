"""Keeping non-finite numbers out of the weights and statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

PATIENCE = 10


def all_finite(tensors: Iterable[Tensor]) -> bool:
    """Whether every value is finite. Waits for the device once."""
    present = [t.detach() for t in tensors if t.is_floating_point() and t.numel()]
    return not present or bool(torch.stack(torch._foreach_norm(present)).isfinite().all())


def _finite_however_large(tensors: Iterable[Tensor]) -> bool:
    """`all_finite` goes by norms, which overflow from 1e19. A variance may rightly be larger."""
    tensors = list(tensors)
    return all_finite(tensors) or all(bool(tensor.isfinite().all()) for tensor in tensors)


class UpdateGuard:
    """Call `begin` before the forward pass, and step the optimiser only if `approve` agrees.

    Attributes:
        skipped: Updates refused so far.
    """

    def __init__(self) -> None:
        self.skipped = self.in_a_row = 0
        self._before: list[tuple[Tensor, Tensor]] = []

    def begin(self, module: nn.Module) -> None:
        """Remember the batch-norm statistics and other buffers."""
        self._before = [(buffer, buffer.clone()) for buffer in module.buffers()]

    def approve(self, module: nn.Module, loss: Tensor) -> bool:
        """Check the loss, gradients and buffers, and put the buffers back if any is not finite."""
        before, self._before = self._before, []
        gradients = [p.grad for p in module.parameters() if p.grad is not None]
        buffers = [buffer for buffer, _ in before]
        if all_finite([loss, *gradients, *buffers]) or (
            all_finite([loss, *gradients]) and _finite_however_large(buffers)
        ):
            self.in_a_row = 0
            return True
        for buffer, saved in before:
            buffer.data.copy_(saved)
        self.skipped += 1
        self.in_a_row += 1
        if self.in_a_row >= PATIENCE:
            cause = "gradients or batch-norm statistics" if all_finite([loss]) else "loss"
            raise FloatingPointError(
                f"{self.in_a_row} updates in a row had a non-finite {cause} and were skipped:"
                " lower the learning rate, use float32, or check the model and any custom loss"
            )
        return False

    def state_dict(self) -> dict[str, int]:
        """The counters."""
        return {"skipped": self.skipped, "in_a_row": self.in_a_row}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Restore the counters."""
        self.skipped, self.in_a_row = state["skipped"], state["in_a_row"]


def require_finite(module: nn.Module) -> None:
    """Refuse to go on with, or to save, non-finite weights."""
    if not (all_finite(module.parameters()) and _finite_however_large(module.buffers())):
        raise FloatingPointError("the weights are not finite: lower the learning rate")
