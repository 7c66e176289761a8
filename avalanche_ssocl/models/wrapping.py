"""The one place that decides how a model gets its images: their size, crop and scaling."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from avalanche_ssocl.models.encoder import Encoder, own_preprocessing
from avalanche_ssocl.models.preprocessing import Statistics
from avalanche_ssocl.models.taps import Tap
from avalanche_ssocl.views.framing import WHOLE, Framing


@dataclass(frozen=True)
class InputSpec:
    """How images reach a model, and where its features are read.

    ``None`` is a choice that is still open, which the model or the data will make.
    """

    statistics: Statistics
    size: int | None = None
    framing: Framing | None = None
    tap: str | Tap | None = None
    pretrained: bool = False

    @classmethod
    def choose(
        cls,
        model: nn.Module | None,
        statistics: Statistics,
        size: int | None = None,
        framing: Framing | None = None,
        tap: str | None = None,
    ) -> "InputSpec":
        """The caller's size and framing come first, but a trained model keeps its statistics."""
        own = own_preprocessing(model)
        if own is None:
            return cls(statistics, size, framing, tap)
        if isinstance(model, Encoder):
            return cls(
                own.statistics, size or own.size, framing or own.framing, None, model.pretrained
            )
        return cls(own.statistics, size, framing or own.framing, tap, pretrained=True)

    @classmethod
    def of(cls, encoder: Encoder) -> "InputSpec":
        """The choices that ``encoder`` has made."""
        mean, std = encoder.statistics
        tap = encoder.features.tap or Tap()
        return cls((list(mean), list(std)), encoder.size, encoder.framing, tap, encoder.pretrained)

    def wrap(self, model: nn.Module, same_weights: bool = False) -> Encoder:
        """An encoder to train; see `Encoder.for_training`. The size must be known."""
        assert self.size is not None
        framing = self.framing or WHOLE
        if isinstance(model, Encoder):
            encoder = model.for_training(self.size, framing, same_weights)
        else:
            encoder = Encoder(model, self.size, self.statistics, None, self.tap, framing=framing)
        encoder.pretrained = self.pretrained
        return encoder

    def as_data(self) -> dict[str, Any]:
        """A settled spec, for a checkpoint."""
        assert isinstance(self.tap, Tap) and self.framing is not None
        return vars(self) | {"framing": tuple(self.framing), "tap": tuple(self.tap)}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "InputSpec":
        """Undo `as_data`."""
        framing, tap = Framing(*data["framing"]), Tap(*data["tap"])
        return cls(data["statistics"], data["size"], framing, tap, data["pretrained"])
