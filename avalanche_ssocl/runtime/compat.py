"""Every work-around for torch, torchvision and timm, each with its cause.

Those that must import Avalanche are in `avalanche_ssocl.avalanche_compat`.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance``, for a class of a library that takes seconds to import.

    If nobody has imported ``module``, nothing can be an instance of its classes.
    """
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def cpu_has_bfloat16() -> bool:
    """torch's public check says yes wherever it can emulate bfloat16, which is slow."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def default_generators() -> list[torch.Generator]:
    """The random generator of each device in use. Apple's has no public name."""
    generators = [torch.default_generator]
    if torch.cuda.is_initialized():
        generators += torch.cuda.default_generators
    if torch.backends.mps.is_available():
        generators.append(torch.mps._get_default_mps_generator())
    return generators


def edit_count(tensor: Tensor) -> int:
    """How often ``tensor`` has been changed in place. torch has no public name for this."""
    return tensor._version


def let_dill_find_optimizers() -> None:
    """torch deletes attributes such as ``torch.optim.sgd``, where dill looks for the classes.

    Avalanche's ``save_checkpoint`` then fails on any strategy. This puts them back.
    """
    for name, module in list(sys.modules.items()):
        package, _, attribute = name.rpartition(".")
        if package == "torch.optim":
            vars(torch.optim).setdefault(attribute, module)


def synchronise_batch_norm(network: nn.Module) -> None:
    """Make the batch-norm layers inside ``network`` share their statistics across ranks.

    torch's converter also replaces subclasses, and so drops the activation that timm's
    ``BatchNormAct2d`` applies. Those get timm's converter, and other subclasses are left alone.
    """
    for name, layer in network.named_children():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            network.add_module(name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))
        elif is_instance(layer, "timm.layers", "BatchNormAct2d"):
            network.add_module(name, sys.modules["timm.layers"].convert_sync_batchnorm(layer))
        else:
            synchronise_batch_norm(layer)


class SafeConvolutions:
    """Runs in float32 the convolutions whose bfloat16 gradients a CPU gets wrong.

    If the input is narrower than the stride, oneDNN leaves part of the weight's gradient
    uninitialised. A standard ResNet meets that on views of 16 px.
    """

    def __init__(self, precision: str) -> None:
        self.needed = precision == "bfloat16"

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The context for a forward pass. It costs nothing after one that had no such layer."""
        if not self.needed:
            yield
            return
        with _NarrowConvolutions() as watcher:
            yield
        self.needed = watcher.found


class _NarrowConvolutions(TorchFunctionMode):
    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d and args and args[0].is_cpu:
            stride = args[3] if len(args) > 3 else kwargs.get("stride", 1)
            if args[0].shape[-1] < (stride if isinstance(stride, int) else stride[-1]):
                self.found = True
                with torch.autocast("cpu", enabled=False):
                    return func(args[0].float(), *args[1:], **kwargs)
        return func(*args, **kwargs)


_skipping: list[int] = []
"""The threads that are inside `without_normalisation`."""
_skipping_lock = threading.Lock()


def _normalisers() -> list[Any]:
    modules = ("torchvision.transforms", "torchvision.transforms.v2")
    return [sys.modules[name].Normalize for name in modules if name in sys.modules]


def _skippable(call: Callable[..., Any]) -> Callable[..., Any]:
    def call_unless_skipping(self: nn.Module, *inputs: Any) -> Any:
        if threading.get_ident() not in _skipping:
            return call(self, *inputs)
        return inputs[0] if len(inputs) == 1 else inputs

    return call_unless_skipping


@contextmanager
def without_normalisation() -> Iterator[None]:
    """Make torchvision's ``Normalize`` pass its input on, in this thread and this block.

    A dataset may keep that step anywhere, even in a closure, so it is caught at its class.
    """
    with _skipping_lock:
        for kind in _normalisers():
            if "__call__" not in vars(kind):
                kind.__call__ = _skippable(kind.__call__)
        _skipping.append(threading.get_ident())
    try:
        yield
    finally:
        with _skipping_lock:
            _skipping.remove(threading.get_ident())
            for kind in _normalisers():
                if not _skipping and "__call__" in vars(kind):
                    del kind.__call__
