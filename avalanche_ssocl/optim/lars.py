"""Layer-wise adaptive rate scaling."""

from typing import Any

import torch
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd


class LARS(torch.optim.Optimizer):
    """Momentum SGD with each tensor's step scaled to its norm. Defaults are Imai et al.'s.

    Lightly's LARS has no clipping and waits for the device at every tensor, hence this one.

    Args:
        trust: The largest step, as a share of the tensor's norm, when ``clip`` is on.
        clip: Only ever shrink the step. Without it, the ratio multiplies ``lr``.
        adapt_vectors: Also scale and decay biases and batch-norm parameters.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        trust: float = 0.005,
        clip: bool = True,
        adapt_vectors: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(
            params, {**defaults, "trust": trust, "clip": clip, "adapt_vectors": adapt_vectors}
        )

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Take one step. Gradients are overwritten."""
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None]
            adapted = [p for p in params if p.ndim > 1 or group["adapt_vectors"]]
            if adapted:
                self._scale_gradients(adapted, group)
            for p in params:
                if "momentum_buffer" not in self.state[p]:
                    self.state[p]["momentum_buffer"] = torch.zeros_like(p)
            momenta = [self.state[p]["momentum_buffer"] for p in params]
            momentum_step(params, [p.grad for p in params], momenta, group["lr"], group["momentum"])

    @staticmethod
    def _scale_gradients(params: list[Any], group: dict[str, Any]) -> None:
        grads, decay = [p.grad for p in params], group["weight_decay"]
        weight_norm = torch.stack(torch._foreach_norm(params))
        grad_norm = torch.stack(torch._foreach_norm(grads))
        ratio = group["trust"] * weight_norm / (grad_norm + decay * weight_norm + 1e-8)
        if group["clip"]:
            ratio = (ratio / group["lr"]).clamp(max=1)
        active = (weight_norm > 0) & (grad_norm > 0)
        torch._foreach_addcmul_(grads, params, list(active * decay))
        torch._foreach_mul_(grads, list(torch.where(active, ratio, 1)))


def momentum_step(
    params: list[Any],
    grads: list[Any],
    momenta: list[Any],
    lr: float,
    momentum: float = 0.9,
    weight_decay: float = 0.0,
) -> None:
    """One step of torch's SGD, in place, fused when the tensors' memory layouts allow it."""
    aligned = all(
        p.stride() == g.stride() == m.stride()
        for p, g, m in zip(params, grads, momenta, strict=True)
    )
    sgd(
        params,
        grads,
        momenta,
        foreach=not aligned,
        fused=aligned,
        weight_decay=weight_decay,
        momentum=momentum,
        lr=lr,
        dampening=0.0,
        nesterov=False,
        maximize=False,
    )
