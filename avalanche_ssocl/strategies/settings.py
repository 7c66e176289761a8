"""Constructors as the configuration: each strategy knows the arguments that it was made with."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from avalanche_ssocl.views.framing import SMALL_IMAGE

T = TypeVar("T")

WIRING = (
    "model",
    "optimizer",
    "criterion",
    "train_epochs",
    "device",
    "plugins",
    "evaluator",
    "eval_every",
    "peval_mode",
    "knn_bank",
    "validation",
    "cache",
)
"""Arguments that connect a strategy to a script. All others are its settings."""
_NONE_IS_DEFAULT = ("rehearsals", "n_views", "buffer", "mode", "lr", "backbone")
"""For these, ``None`` takes the method's default, so that a script can pass its own options on."""
_POSITIONAL = (
    "model",
    "optimizer",
    "criterion",
    "train_mb_size",
    "train_epochs",
    "eval_mb_size",
    "device",
    "plugins",
    "evaluator",
)
"""The order in which Avalanche's strategies take arguments without their names."""


@dataclass(frozen=True, repr=False)
class Depends(Generic[T]):
    """A default that differs on images of up to 64 px, or from a pre-trained encoder.

    With ``per_images``, it is the number for a stream batch of that size, and others are in
    proportion.
    """

    usual: T
    small: T | None = None
    pretrained: T | None = None
    per_images: int | None = None

    def __repr__(self) -> str:
        others = (f", {k}={v!r}" for k, v in vars(self).items() if k != "usual" and v is not None)
        return f"Depends({self.usual!r}{''.join(others)})"


def choose(value: T | Depends[T], size: int, pretrained: bool = False, batch: int = 0) -> T:
    """The value that applies to images of ``size`` pixels, in stream batches of ``batch``."""
    if not isinstance(value, Depends):
        return value
    chosen: Any = value.usual
    if pretrained and value.pretrained is not None:
        chosen = value.pretrained
    elif size <= SMALL_IMAGE and value.small is not None:
        chosen = value.small
    if value.per_images not in (None, batch):
        chosen = chosen * batch / value.per_images
    return cast(T, chosen)


def as_data(value: Any) -> Any:
    """``value`` as JSON holds it. An object is known by its name, in angle brackets."""
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_data(item) for key, item in value.items()}
    if isinstance(value, Depends):
        return f"<{value!r}>"
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def _named_parameters(init: Callable[..., None]) -> dict[str, inspect.Parameter]:
    _, *parameters = inspect.signature(init).parameters.values()
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    """``init``, made to note its arguments."""
    parameters = _named_parameters(init)
    positional = [name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY]

    @functools.wraps(init)
    def record(self: "Configured", *args: Any, **kwargs: Any) -> None:
        names = positional or _POSITIONAL
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise TypeError(f"pass the arguments of {type(self).__name__} by name")
        given = dict(zip(names, args, strict=False)) | kwargs
        given = {k: v for k, v in given.items() if v is not None or k not in _NONE_IS_DEFAULT}
        outermost = "given" not in vars(self)
        if outermost:
            self.given, self.arguments, self.implied = given, {}, {}
        # The outermost value counts, unless it is None and an inner call says what that meant.
        for name, parameter in parameters.items():
            if self.arguments.get(name) is None and (name in given or name not in self.arguments):
                self.arguments[name] = given.get(name, parameter.default)
        init(self, **given)
        if outermost:
            self.constructed()

    return record


class Configured:
    """Notes the arguments of a class's constructor, and of each one that it calls in turn.

    Attributes:
        given: What the caller passed.
        arguments: Every argument, with the defaults filled in.
        implied: The defaults that hang on other arguments; see `given_or`.
    """

    given: dict[str, Any]
    arguments: dict[str, Any]
    implied: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        init = cls.__init__  # Avalanche wraps it next, to warn of any positional parameter.
        super().__init_subclass__(**kwargs)
        cls.__init__ = _recording(init)  # type: ignore[method-assign]

    def constructed(self) -> None:
        """Called once every constructor has finished."""

    def given_or(self, name: str, value: T | None, default: T) -> T:
        """The argument ``name``, whose ``default`` hangs on others, noted as it is in effect."""
        self.implied[name] = default
        self.arguments[name] = in_effect = default if value is None else value
        return in_effect

    def reconstruct(self, changes: dict[str, Any]) -> None:
        """Start again, with ``changes`` to the arguments."""
        given = vars(self).pop("given")
        type(self).__init__(self, **given | changes)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every argument that the class takes, with its default."""
        found: dict[str, Any] = {}
        for base in cls.__mro__:
            if "__init__" not in vars(base) or not issubclass(base, Configured):
                continue
            for name, parameter in _named_parameters(base.__init__).items():
                found.setdefault(name, parameter.default)
            if inspect.getfullargspec(inspect.unwrap(base.__init__)).varkw is None:
                break
        return found
