"""Reading features, never logits, from any model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from avalanche_ssocl.models.stages import channels_first, pooled
from avalanche_ssocl.models.taps import FIRST_RELEASE, Tap, find_tap, first_release_tap, main_tensor
from avalanche_ssocl.runtime.console import tell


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


def unwrapped(model: nn.Module) -> nn.Module:
    """The network inside any ``DataParallel``, ``DistributedDataParallel`` or ``torch.compile``."""
    if isinstance(model, nn.DataParallel | DistributedDataParallel):
        return unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else unwrapped(compiled)


class Features(nn.Module):
    """Makes ``model`` return ``(batch, features)``.

    If the model ends in a classifier, the features are its input: timm's pre-logits, or what
    enters a last layer that is linear or is named ``fc``, ``classifier``, ``linear``, ``head`` or
    ``output``.

    Args:
        model: Any module that takes a batch.
        feature_layer: Take this layer's output instead, averaged over any positions. The empty
            string names the model itself.

    Attributes:
        tap: Where the features are read. It is found on the first batch.
    """

    def __init__(self, model: nn.Module, feature_layer: str | Tap | None = None) -> None:
        super().__init__()
        self.model = model
        self.tap = Tap(feature_layer) if isinstance(feature_layer, str) else feature_layer
        self._square = True
        if self.tap is not None:
            self._layer()

    def _layer(self) -> nn.Module:
        """The tapped layer, which is named from inside any wrapper or from outside it."""
        assert self.tap is not None
        network = unwrapped(self.model)
        layers = dict(self.model.named_modules()) | dict(network.named_modules())
        if self.tap.layer not in layers:
            names = ", ".join(name for name, _ in network.named_children())
            raise ValueError(
                f"feature_layer {self.tap.layer!r} is not in the model: it has {names}"
            )
        return layers[self.tap.layer]

    def locate(self, x: Tensor) -> Tap:
        """Find the features by running the model on the first of ``x``, unless that is done."""
        self._square = x.ndim == 4 and x.shape[2] == x.shape[3]
        if self.tap is None or self.tap == FIRST_RELEASE:
            find = find_tap if self.tap is None else first_release_tap
            with evaluating(self.model):
                self.tap = find(unwrapped(self.model), x[:2])
                is_ours = type(self.model).__module__.startswith("avalanche_ssocl.")
                if not is_ours:
                    tell(f"features: {self.tap}, {self.forward(x[:2]).shape[1]:,} wide")
        return self.tap

    def _as_features(self, output: Any) -> Tensor:
        """``(batch, width)``, from a matrix, tokens, a feature map or a dictionary of them."""
        value = main_tensor(output)
        if not isinstance(value, Tensor) or not 2 <= value.ndim <= 4:
            got = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            got = f"the keys {', '.join(map(str, value))}" if isinstance(value, Mapping) else got
            raise ValueError(
                f"the model must return (batch, features), got {got}: name a layer that gives a"
                " tensor with feature_layer="
            )
        if isinstance(output, Mapping) and value.ndim == 3 and self._has_class_token():
            return value[:, 0]
        # A square image gives a square map, which shows where the channels are.
        if self._square and value.ndim == 4:
            value = channels_first(value)
        return pooled(value)

    def _has_class_token(self) -> bool:
        return any(name.endswith("cls_token") for name, _ in self.model.named_parameters())

    def listen(self, found: list[Tensor]) -> torch.utils.hooks.RemovableHandle:
        """Append the features of each forward pass to ``found``, until the handle is removed."""
        assert self.tap is not None

        def keep_input(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            found.append(self._as_features(inputs[0]).clone())  # Dropout may work in place.

        def keep_output(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            found.append(self._as_features(output).clone())

        if self.tap.side == "output":
            return self._layer().register_forward_hook(keep_output)
        layer: Any = self._layer()
        if self.tap.side == "pre_logits":
            layer = layer.get_classifier()
            layer = layer[0] if isinstance(layer, tuple) else layer  # A distilled model has two.
        handle: torch.utils.hooks.RemovableHandle = layer.register_forward_pre_hook(keep_input)
        return handle

    def with_layer(self, x: Tensor, name: str) -> tuple[Tensor, Tensor]:
        """The features of ``x``, and what the layer ``name`` gave on the way."""
        found: list[Tensor] = []

        def keep(module: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
            found.append(output.clone())  # The next layer may work in place.

        with unwrapped(self.model).get_submodule(name).register_forward_hook(keep):
            return self.forward(x), found[-1]

    def forward(self, x: Tensor) -> Tensor:
        """The features of ``x``."""
        tap = self.locate(x)
        if tap == Tap():
            return self._as_features(self.model(x))
        network: Any = unwrapped(self.model)  # Hooks are not reliable through a wrapper.
        if tap.side == "pre_logits":
            return self._as_features(
                network.forward_head(network.forward_features(x), pre_logits=True)
            )
        found: list[Tensor] = []
        with self.listen(found):
            network(x)
        if not found:
            raise ValueError(f"the layer {tap.layer!r} did not run: name another as feature_layer=")
        return found[-1]
