"""The one gradient step, which keeps non-finite numbers out of the weights and statistics."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from avalanche_ssocl.runtime.tensors import all_finite

PATIENCE = 10
"""So many refused updates in a row stop the run."""

Losses = tuple[Tensor, dict[str, Tensor]]
"""The loss to descend, and any terms to report."""


class Step(NamedTuple):
    """What became of one update."""

    applied: bool
    loss: float
    terms: dict[str, float]


def _finite_however_large(tensors: Iterable[Tensor]) -> bool:
    """`all_finite` goes by norms, which overflow from 1e19. A variance may rightly be larger."""
    tensors = list(tensors)
    return all_finite(tensors) or all(bool(tensor.isfinite().all()) for tensor in tensors)


def _total_norm(tensors: Iterable[Tensor], loss: Tensor) -> Tensor:
    """A number beside ``loss`` that is finite only if all of the tensors' norms are."""
    present = [t.detach() for t in tensors if t.is_floating_point() and t.numel()]
    return torch.stack(torch._foreach_norm(present)).sum() if present else torch.zeros_like(loss)


class UpdateGuard:
    """Takes gradient steps, and undoes any whose loss, gradients or statistics are not finite.

    Attributes:
        skipped: Updates refused so far.
    """

    def __init__(self) -> None:
        self.skipped = 0
        self.in_a_row = 0

    def step(
        self,
        module: nn.Module,
        forward: Callable[[], Losses],
        update: Callable[[], object],
        after_backward: Callable[[], None] | None = None,
    ) -> Step:
        """Run ``forward`` and the backward pass, then ``update`` if all is well.

        The host waits for the device once, for the checks and the reported terms together.
        """
        module.zero_grad()
        buffers = list(module.buffers())
        saved = [buffer.clone() for buffer in buffers]
        with torch.enable_grad():
            loss, terms = forward()
            loss.backward()
        if after_backward is not None:
            after_backward()

        gradients = [p.grad for p in module.parameters() if p.grad is not None]
        numbers = [loss, _total_norm(gradients, loss), _total_norm(buffers, loss), *terms.values()]
        on_host = torch.stack([number.detach().float().reshape(()) for number in numbers]).tolist()
        loss_value, gradient_norm, buffer_norm, *term_values = on_host
        sound = math.isfinite(loss_value + gradient_norm) and (
            math.isfinite(buffer_norm) or _finite_however_large(buffers)
        )
        if sound:
            self.in_a_row = 0
            update()
        else:
            for buffer, before in zip(buffers, saved, strict=True):
                buffer.data.copy_(before)
            self._count_refusal(loss_value)
        return Step(sound, loss_value, dict(zip(terms, term_values, strict=True)))

    def _count_refusal(self, loss: float) -> None:
        self.skipped += 1
        self.in_a_row += 1
        if self.in_a_row >= PATIENCE:
            cause = "gradients or batch-norm statistics" if math.isfinite(loss) else "loss"
            raise FloatingPointError(
                f"{self.in_a_row} updates in a row had a non-finite {cause} and were skipped:"
                " lower the learning rate, use float32, or check the model and any custom loss"
            )

    def state_dict(self) -> dict[str, int]:
        """The counters."""
        return {"skipped": self.skipped, "in_a_row": self.in_a_row}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Restore the counters."""
        self.skipped = state["skipped"]
        self.in_a_row = state["in_a_row"]


def require_finite(module: nn.Module) -> None:
    """Refuse to go on with, or to save, non-finite weights."""
    if not (all_finite(module.parameters()) and _finite_however_large(module.buffers())):
        raise FloatingPointError("the weights are not finite: lower the learning rate")
