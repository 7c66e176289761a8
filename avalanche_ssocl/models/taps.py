"""Finding where a network's features are: just before its classifier, if it has one."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.stages import pooled

_CLASSIFIER = re.compile(r"(fc|classifier|linear|heads?|output)\d*")
_OUTPUT_KEYS = ("logits", "image_embeds", "pooler_output", "features", "last_hidden_state")
"""The entries of a dictionary output that may stand for it, best first."""
_TOLERANCE = 0.02
"""Of two outputs' range, which leaves room for bfloat16."""


class Tap(NamedTuple):
    """Where features are read.

    Attributes:
        layer: A layer's name. The empty string is the model itself.
        side: That layer's ``"output"`` or ``"input"``; or ``"pre_logits"``, timm's own call.
    """

    layer: str = ""
    side: str = "output"

    def __str__(self) -> str:
        if self.side == "pre_logits":
            return "timm's pre-logits output"
        return f"the {self.side} of {self.layer!r}" if self.layer else "the model's output"


FIRST_RELEASE = Tap("", "as in 0.1.0")
"""Asks for `first_release_tap`, so that what format 1 stored keeps the features that it had."""


def main_tensor(output: Any) -> Any:
    """The tensor that stands for a dictionary output, as transformers' models give them."""
    if not isinstance(output, Mapping):
        return output
    if len(output) == 1:
        return next(iter(output.values()))
    return next((output[key] for key in _OUTPUT_KEYS if output.get(key) is not None), output)


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(recurse=False), None) is not None


def _is_matrix(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 2


class _Call(NamedTuple):
    name: str
    module: nn.Module
    input: Any
    output: Any


def _trace(model: nn.Module, x: Tensor) -> tuple[list[_Call], Any]:
    """Each layer's call in the order that they finish, and the model's output."""
    calls: list[_Call] = []
    with ExitStack() as hooks:
        for name, module in model.named_modules():

            def note(module: nn.Module, inputs: Any, output: Any, name: str = name) -> None:
                calls.append(_Call(name, module, inputs[0] if inputs else None, output))

            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(note))
        output = model(x)
    return calls, main_tensor(output)


def _gives(call: _Call, output: Tensor) -> bool:
    """Whether the model's output is this call's, but for pooling, scaling or a softmax."""
    if not isinstance(call.output, Tensor) or pooled(call.output).shape != output.shape:
        return False
    in_its_order = output.float().gather(1, pooled(call.output).argsort(dim=1, stable=True))
    slack = _TOLERANCE * (in_its_order.max() - in_its_order.min())
    return bool((in_its_order.cummax(dim=1).values - in_its_order <= slack).all())


def _classifies(call: _Call) -> bool:
    """Whether a layer maps features to something else. An emptied head does not."""
    if any(parameter.ndim > 1 for parameter in call.module.parameters()):
        return True
    matrices = _is_matrix(call.input) and _is_matrix(call.output)  # Class means, say.
    return matrices and call.input.shape != call.output.shape


def _is_timm(model: nn.Module) -> bool:
    return type(model).forward.__module__.startswith("timm.") and hasattr(model, "forward_head")


def find_tap(model: nn.Module, x: Tensor) -> Tap:
    """Watch ``model`` run on the batch ``x``, in eval mode, and say where its features are."""
    if _is_timm(model):
        return Tap("", "pre_logits")
    if type(model).__module__.startswith("avalanche.") and hasattr(model, "eval_classifier"):
        return Tap("feature_extractor")  # Its classifier changes with the mode.
    calls, output = _trace(model, x)
    if not isinstance(output, Tensor) or output.ndim < 2:
        return Tap()
    output = pooled(output)
    # The root is left out: it may own a class token, and it always finishes last.
    learned = [call for call in calls if call.name and _has_weights(call.module)]
    last = next((c for c in reversed(learned) if next(c.module.children(), None) is None), None)
    heads = [
        call
        for call in calls
        if _CLASSIFIER.fullmatch(call.name.rpartition(".")[2])
        and isinstance(call.input, Tensor)
        and _classifies(call)
        and _gives(call, output)
    ]
    if heads:
        head = heads[-1]  # The outermost, which finishes last.
        pools_inside = head.input.ndim > 2 and head.input.shape[2:].numel() > 1
        inner = [c for c in learned if c.name.startswith(head.name + ".") and _is_matrix(c.input)]
        linear = [call for call in inner if isinstance(call.module, nn.Linear)]
        return Tap((linear[-1] if pools_inside and linear else head).name, "input")
    # An unnamed last linear layer may be a classifier. Its input is features in either case.
    if last and last is not learned[0] and isinstance(last.module, nn.Linear):
        is_final = _is_matrix(last.input) and last.output.shape == output.shape
        if is_final and (torch.allclose(last.output, output) or _is_softmax(last.output, output)):
            return Tap(last.name, "input")
    return Tap()


def _is_softmax(logits: Tensor, output: Tensor) -> bool:
    return logits.softmax(dim=1).allclose(output) or logits.log_softmax(dim=1).allclose(output)


def first_release_tap(model: nn.Module, x: Tensor) -> Tap:
    """The input of the outermost layer that is named like a classifier and finishes the model."""
    learned = [call for call in _trace(model, x)[0] if _has_weights(call.module)]
    if learned and isinstance(learned[-1].module, nn.Linear | nn.Conv2d):
        path = learned[-1].name.split(".")
        for depth, part in enumerate(path, start=1):
            if _CLASSIFIER.fullmatch(part):
                return Tap(".".join(path[:depth]), "input")
    return Tap()
