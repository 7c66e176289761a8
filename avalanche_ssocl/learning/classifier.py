"""A classifier that can be kept: an encoder, its last layers and the names of its classes."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from avalanche_ssocl.models import Encoder, load_encoder
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.runtime.files import load_state
from avalanche_ssocl.runtime.formats import CLASSIFIER_FORMAT, check_format
from avalanche_ssocl.runtime.tensors import unit

FILE = "classifier.safetensors"


class Prediction(NamedTuple):
    """What a `Classifier` makes of a batch. Each field has one value for each image."""

    label: Tensor
    """The place of the class in `Classifier.classes`."""
    confidence: Tensor
    """The calibrated chance that it is right, if the image is of a known class at all."""
    novelty: Tensor
    """One minus the cosine to the nearest of the examples that it keeps."""


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight = nn.Parameter(weight.detach().float().contiguous(), requires_grad=False)
    layer.bias = nn.Parameter(bias.detach().float().contiguous(), requires_grad=False)
    return layer


class Classifier(nn.Module):
    """Raw ``(batch, 3, H, W)`` images, uint8 or in [0, 1], to a `Prediction`.

    Args:
        layers: See `OnlineHead.layers`.
        classes: The name of each output.
        examples: ``(n, width)`` unit features of some training images.
        unit_features: See `OnlineHead.unit_features`.
        temperature: Divides the logits.
    """

    examples: Tensor

    def __init__(
        self,
        encoder: Encoder,
        layers: list[tuple[Tensor, Tensor]],
        classes: list[str],
        examples: Tensor,
        unit_features: bool,
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        steps = [step for layer in layers for step in (nn.ReLU(), _linear(*layer))]
        self.layers = nn.Sequential(*steps[1:])
        self.classes = classes
        self.unit_features = unit_features
        self.temperature = temperature
        self.register_buffer("examples", examples.float())

    def logits(self, features: Tensor) -> Tensor:
        """``(batch, classes)`` scores for the encoder's features, before the temperature."""
        scores: Tensor = self.layers(unit(features) if self.unit_features else features.float())
        return scores

    def decide(self, features: Tensor) -> Prediction:
        """The prediction for the encoder's ``(batch, width)`` features."""
        with autocast(features.device, "float32"):
            shares = (self.logits(features) / self.temperature).softmax(dim=1)
            nearest = (unit(features) @ self.examples.T).amax(dim=1)
        return Prediction(shares.argmax(dim=1), shares.amax(dim=1), (1 - nearest).clamp(min=0))

    def forward(self, images: Tensor) -> Prediction:
        return self.decide(self.encoder(images))

    def names(self, prediction: Prediction) -> list[str]:
        """The name of each predicted class."""
        return [self.classes[label] for label in prediction.label.tolist()]


def with_trained_weights(encoder: Encoder, trained: dict[str, Tensor] | None) -> Encoder:
    """``encoder``, or a copy with REMIND's ``trained`` weights, which has no use for a readout."""
    if trained is None:
        return encoder
    changed = encoder.frozen_copy()
    changed.readout = None
    changed.backbone.load_state_dict(trained, strict=False)
    return changed


def read_classifier(folder: Path) -> dict[str, Any]:
    """The contents of a run's classifier file."""
    if not (folder / FILE).is_file():
        raise FileNotFoundError(
            f"{folder} holds no classifier: give the --out of a finished run that learned labels,"
            " such as one of --method slda"
        )
    stored: dict[str, Any] = load_state(folder / FILE)
    check_format(folder / FILE, stored["format"], CLASSIFIER_FORMAT)
    return stored


def load_classifier(folder: str | Path) -> Classifier:
    """Load the classifier of a finished labelled run, in eval mode. No pickled code runs."""
    folder = Path(folder).expanduser()
    stored = read_classifier(folder)
    encoder = with_trained_weights(load_encoder(folder), stored["trained"])
    parts = (
        stored[name] for name in ("layers", "classes", "examples", "unit_features", "temperature")
    )
    return Classifier(encoder, *parts).eval().requires_grad_(False)
