"""Features from a model that is not being trained."""

import torch
from torch import Tensor, nn

from avalanche_ssocl.models.cache import FeatureCache, Fingerprint
from avalanche_ssocl.models.encoder import Encoder
from avalanche_ssocl.models.features import Features, evaluating
from avalanche_ssocl.models.preprocessing import Statistics
from avalanche_ssocl.models.taps import Tap
from avalanche_ssocl.runtime.device import autocast, in_pieces, send
from avalanche_ssocl.views.pixels import to_float


class Embedder:
    """Calls a model in eval mode and returns float32 features on ``device``.

    An `Encoder` takes raw images and can use a cache. Any other model gets its input as it is,
    except that uint8 becomes [0, 1] and is then normalised by any ``statistics``.
    """

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        precision: str = "float32",
        cache: FeatureCache | None = None,
        feature_layer: str | Tap | None = None,
        statistics: Statistics | None = None,
    ) -> None:
        wrapped = isinstance(model, Encoder | Features)
        self.model = model if wrapped else Features(model, feature_layer)
        self.statistics = statistics
        self.device, self.precision, self.cache = device, precision, cache
        self._fingerprint = Fingerprint()

    @property
    def raw(self) -> bool:
        """Whether the model takes raw images rather than a dataset's transformed ones."""
        return isinstance(self.model, Encoder)

    def identity(self) -> bytes:
        """Changes whenever the features could."""
        settings = [self.precision, self.device.type]
        model = self.model
        if isinstance(model, Encoder):
            model.update_readout()
            choices = (model.size, model.framing, model.features.tap, model.architecture)
            settings += [repr(choice) for choice in choices]
        return self._fingerprint(self.model) + repr(settings).encode()

    def model_input(self, x: Tensor) -> Tensor:
        """A batch as a model that is no `Encoder` takes it."""
        if x.dtype == torch.uint8 and self.statistics is not None:
            mean, std = send(torch.tensor(self.statistics), x.device)[:, :, None, None]
            return (to_float(x) - mean) / std
        return to_float(x)

    def __call__(self, x: Tensor) -> Tensor:
        return send(self.unmoved(x), self.device)

    def unmoved(self, x: Tensor) -> Tensor:
        """The features where they arise: on the CPU if they pass through the cache."""
        if self.cache is not None and self.raw:
            return self.cache.through(self.identity(), self._compute, x)
        return self._compute(x)

    def _compute(self, x: Tensor) -> Tensor:
        x = send(x, self.device)
        if isinstance(self.model, Features) and isinstance(self.model.model, nn.Identity):
            return to_float(x).float()
        with evaluating(self.model), autocast(self.device, self.precision):
            return in_pieces(self.model, x if self.raw else self.model_input(x)).float()
