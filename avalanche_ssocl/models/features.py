"""Reading features, never logits, from any model."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.stages import pooled

_CLASSIFIER = re.compile(r"(fc|classifier|linear|heads?|output)\d*")


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put ``module`` in eval mode without gradients, then give each layer its mode back."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for layer in training:
            layer.training = True


@contextmanager
def frozen(parameters: Sequence[nn.Parameter]) -> Iterator[None]:
    """Compute no gradients for these trainable parameters, within the block only."""
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


def _as_features(output: Any) -> Tensor:
    if not isinstance(output, Tensor) or not 2 <= output.ndim <= 4:
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise ValueError(f"the model must return (batch, features), got {got}")
    return pooled(output)


class Features(nn.Module):
    """Makes ``model`` return ``(batch, features)``.

    If the model ends in a layer named like a classifier (``fc``, ``classifier``, ``linear``,
    ``head``, ``output``), the features are that layer's input.

    Args:
        model: Any module that takes a batch.
        feature_layer: Take this layer's output instead, averaged over any positions. The empty
            string names the model itself.
    """

    def __init__(self, model: nn.Module, feature_layer: str | None = None) -> None:
        super().__init__()
        if feature_layer is not None and feature_layer not in dict(model.named_modules()):
            names = ", ".join(name for name, _ in model.named_children())
            raise ValueError(f"feature_layer {feature_layer!r} is not in the model: it has {names}")
        self.model = model
        self.layer = feature_layer
        self.takes_input = False

    def locate(self, x: Tensor) -> None:
        """Find the classifier, if there is one, by watching which layer runs last on ``x``."""
        if self.layer is not None:
            return
        ran: list[str] = []
        with ExitStack() as hooks, evaluating(self.model):
            for name, module in self.model.named_modules():
                if next(module.parameters(recurse=False), None) is not None:
                    hooks.enter_context(
                        module.register_forward_hook(lambda *_, name=name: ran.append(name))
                    )
            self.model(x[:2])
        self.layer = ""
        last = self.model.get_submodule(ran[-1]) if ran else None
        if isinstance(last, nn.Linear | nn.Conv2d):
            path = ran[-1].split(".")
            named = [depth for depth, part in enumerate(path) if _CLASSIFIER.fullmatch(part)]
            if named:
                self.layer, self.takes_input = ".".join(path[: named[0] + 1]), True
            elif isinstance(last, nn.Linear):
                warnings.warn(
                    f"the features are the output of the model's last linear layer ({ran[-1]!r})."
                    " If those are logits, name an earlier layer with feature_layer=; if not,"
                    " pass feature_layer=''",
                    stacklevel=2,
                )

    def tap(self, found: list[Tensor]) -> torch.utils.hooks.RemovableHandle:
        """Append the features of each forward pass to ``found``, until the handle is removed."""

        def keep(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            found.append(_as_features(inputs[0] if self.takes_input else output))

        return self.model.get_submodule(self.layer or "").register_forward_hook(keep)

    def forward(self, x: Tensor) -> Tensor:
        """The features of ``x``."""
        self.locate(x)
        if not self.layer:
            return _as_features(self.model(x))
        found: list[Tensor] = []
        with self.tap(found):
            self.model(x)
        return found[-1]
