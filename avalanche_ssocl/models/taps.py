"""Finding where a network's features are: just before its classifier, if it has one."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.blend import as_map
from avalanche_ssocl.models.stages import pooled

_CLASSIFIER = re.compile(r"(fc|classifier|linear|heads?|output)\d*")
_OUTPUT_KEYS = ("logits", "image_embeds", "pooler_output", "features", "last_hidden_state")
"""The entries of a dictionary output that may stand for it, best first."""
_TOLERANCE = 0.02
"""Of two outputs' range, which leaves room for bfloat16."""
_WEIGHTED = (nn.Conv2d, nn.Linear)
"""Depth is counted in these layers."""
_MIDDLE = 0.45
"""The share of the depth at which a ResNet's second stage ends, or a small ViT's fifth block."""
_FINEST_SIDE = 16
"""With a ResNet-18, finer maps cost accuracy on images held out of MiniPlaces."""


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
    return calls, output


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
    """Whether timm wrote the model's ``forward``, which a subclass may have replaced."""
    author = next(kind for kind in type(model).__mro__ if "forward" in vars(kind))
    return author.__module__.startswith("timm.") and hasattr(model, "forward_head")


def _named_head(calls: list[_Call], output: Tensor) -> _Call | None:
    """The outermost layer that is named like a classifier and gives the model's output."""
    heads = [
        call
        for call in calls
        if _CLASSIFIER.fullmatch(call.name.rpartition(".")[2])
        and isinstance(call.input, Tensor)
        and _classifies(call)
        and _gives(call, output)
    ]
    if not heads:
        return None
    head = heads[-1]
    pools_inside = head.input.ndim > 2 and head.input.shape[2:].numel() > 1
    inside = [call for call in calls if call.name.startswith(head.name + ".")]
    linear = [c for c in inside if isinstance(c.module, nn.Linear) and _is_matrix(c.input)]
    return linear[-1] if pools_inside and linear else head


def _last_linear(calls: list[_Call], output: Tensor) -> _Call | None:
    """A final linear or cosine layer of any name. Classifier or not, its input is features."""
    # Containers are left out: the model itself may own a class token, and always finishes last.
    leaves = [call for call in calls if next(call.module.children(), None) is None]
    learned = [call for call in leaves if _has_weights(call.module)]
    final = []
    for call in reversed(learned[1:][-2:]):
        maps_vectors = _is_matrix(call.input) and _is_matrix(call.output) and _classifies(call)
        if not maps_vectors or call.output.shape != output.shape:
            break
        final.append(call)
    if not final:
        return None
    logits = final[0].output
    if any(form.allclose(output) for form in (logits, logits.softmax(1), logits.log_softmax(1))):
        return final[0]
    distilled = len(final) == 2 and ((logits + final[1].output) / 2).allclose(output)
    return final[1] if distilled else None


def find_tap(model: nn.Module, x: Tensor) -> Tap:
    """Watch ``model`` run on the batch ``x``, in eval mode, and say where its features are."""
    if isinstance(model, torch.jit.ScriptModule):
        raise ValueError(
            "a TorchScript model cannot be looked into: pass feature_layer='' if it returns"
            " features, or else the model that it was made from"
        )
    if _is_timm(model):
        return Tap("", "pre_logits")
    if type(model).__module__.startswith("avalanche.") and hasattr(model, "eval_classifier"):
        return Tap("feature_extractor")  # Its classifier changes with the mode.
    calls, returned = _trace(model, x)
    output = main_tensor(returned)
    keys = set(returned) if isinstance(returned, Mapping) else set()
    names_its_features = "logits" not in keys and not keys.isdisjoint(_OUTPUT_KEYS)
    if names_its_features or not isinstance(output, Tensor) or output.ndim < 2:
        return Tap()
    head = _named_head(calls, pooled(output)) or _last_linear(calls, pooled(output))
    return Tap() if head is None else Tap(head.name, "input")


def _is_block(model: nn.Module, name: str) -> bool:
    """Whether the layer ``name`` is one of several alike, and is itself at least two deep."""
    layer = model.get_submodule(name)
    siblings = model.get_submodule(name.rpartition(".")[0]).children()
    alike = sum(type(sibling) is type(layer) for sibling in siblings)
    return alike > 1 and sum(isinstance(inner, _WEIGHTED) for inner in layer.modules()) > 1


def middle_layer(model: nn.Module, x: Tensor) -> str | None:
    """The block about half-way through ``model`` that gives a feature map or tokens, if any.

    On large images each place of that map sees too little, so the end of a coarser stage is taken.
    """
    depth = 0
    ends_at, sides = {}, {}
    for call in _trace(model, x)[0]:
        depth += isinstance(call.module, _WEIGHTED)
        has_positions = isinstance(call.output, Tensor) and call.output.ndim in (3, 4)
        if has_positions and _is_block(model, call.name):
            ends_at[call.name] = depth
            sides[call.name] = as_map(call.output).shape[-1]
    if not ends_at:
        return None
    middle = min(ends_at, key=lambda name: abs(ends_at[name] - _MIDDLE * depth))
    if sides[middle] <= _FINEST_SIDE:
        return middle
    coarse = [name for name in sides if sides[name] <= _FINEST_SIDE]
    return max(coarse, key=lambda name: (sides[name], ends_at[name]), default=middle)


def first_release_tap(model: nn.Module, x: Tensor) -> Tap:
    """The input of the outermost layer that is named like a classifier and finishes the model."""
    learned = [call for call in _trace(model, x)[0] if _has_weights(call.module)]
    if learned and isinstance(learned[-1].module, nn.Linear | nn.Conv2d):
        path = learned[-1].name.split(".")
        for depth, part in enumerate(path, start=1):
            if _CLASSIFIER.fullmatch(part):
                return Tap(".".join(path[:depth]), "input")
    return Tap()
