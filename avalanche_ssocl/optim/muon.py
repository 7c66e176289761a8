"""Orthogonalised momentum, for learning a lot from few updates."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

ROW_NORM_CEILING = 4.0
"""The root mean square of a matrix's row norms may not grow past this. torch starts it at 0.58."""
LR = 0.016
"""The step as a share of a matrix's norm, tuned on images held out of CIFAR-100."""
_ADAM_SLOWDOWN = 6
"""Adam's rate is that share over this, tuned on CIFAR-10."""
_OVERGROWN = 10
"""Weights that were loaded at so many times the ceiling are brought down to that."""


def orthogonalise(matrix: Tensor, steps: int = 3) -> Tensor:
    """Push the singular values towards one, by Newton-Schulz steps (Jordan et al. 2024)."""
    tall = len(matrix) > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(steps):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


class Muon(torch.optim.Optimizer):
    """Muon for matrices and filters, and Adam for biases and batch norm.

    Unlike ``torch.optim.Muon`` it takes convolutions, and each step is a fixed share of the
    tensor's norm, so that one rate suits every network. Such steps would grow the norm
    exponentially, so it is held at `ROW_NORM_CEILING`.

    Args:
        lr: That share. Adam's rate is a sixth of it.
        warmup: Steps over which the rate rises from zero.
        bfloat16: Orthogonalise in bfloat16.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = LR,
        momentum: float = 0.85,
        warmup: int = 10,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "warmup": warmup, "steps": 0})
        self.bfloat16 = bfloat16

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "bfloat16": self.bfloat16}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Take one step."""
        for group in self.param_groups:
            steps = group["steps"] = group["steps"] + 1
            rate = group["lr"] * min(1, steps / group["warmup"])
            params = [p for p in group["params"] if p.grad is not None]
            for p in params:
                if not self.state[p]:
                    names = ["mean"] if p.ndim > 1 else ["mean", "square"]
                    self.state[p] = {name: torch.zeros_like(p) for name in names}
                if p.ndim > 1:
                    self._step_matrix(p, rate, group["momentum"])
            if vectors := [p for p in params if p.ndim <= 1]:
                self._step_vectors(vectors, rate / _ADAM_SLOWDOWN, steps)

    def _step_matrix(self, p: Any, rate: float, momentum: float) -> None:
        mean = self.state[p]["mean"].lerp_(p.grad, 1 - momentum)
        # With input channels last, flattening a channels-last filter copies nothing.
        ahead = p.grad.lerp(mean, momentum).movedim(1, -1)
        matrix = ahead.flatten(1)
        direction = orthogonalise(matrix.bfloat16() if self.bfloat16 else matrix).to(p.dtype)
        norm = p.norm()
        length = norm.clamp(min=1e-3) / (direction.norm() + 1e-12)
        p.addcmul_(direction.reshape(ahead.shape).movedim(-1, 1), length, value=-rate)
        ceiling = ROW_NORM_CEILING * len(p) ** 0.5
        # Overgrown weights come down slowly enough for batch norm and the average to follow.
        limit = torch.where(
            norm > _OVERGROWN * ceiling, norm * (1 - rate / 4), norm.clamp(min=ceiling)
        )
        p.mul_((limit / p.norm()).clamp(max=1))

    def _step_vectors(self, params: list[Any], rate: float, steps: int) -> None:
        grads = [p.grad for p in params]
        means, squares = ([self.state[p][name] for p in params] for name in ("mean", "square"))
        torch._foreach_lerp_(means, grads, 0.1)
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 0.001)
        roots = torch._foreach_sqrt(torch._foreach_div(squares, 1 - 0.999**steps))
        torch._foreach_add_(roots, 1e-8)
        torch._foreach_addcdiv_(params, means, roots, -rate / (1 - 0.9**steps))
