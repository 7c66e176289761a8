"""The end of a labelled run: calibrating its classifier, and saving it."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.data import ImageData, ImageSet
from avalanche_ssocl.data.dataset import first_of_each, fixed_shuffle
from avalanche_ssocl.data.embedding import embed_all
from avalanche_ssocl.heads.calibration import calibration_error, fit_temperature
from avalanche_ssocl.learning.classifier import FILE, Classifier, with_trained_weights
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.files import save_state
from avalanche_ssocl.runtime.formats import CLASSIFIER_FORMAT
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.strategies.frozen import FrozenStrategy
from avalanche_ssocl.streams import OnlineBenchmark

log = logging.getLogger(__name__)

EXAMPLES = 4096
"""About how many training images a classifier keeps the features of, to measure novelty."""


def _embedder(strategy: FrozenStrategy) -> Embedder:
    encoder = with_trained_weights(strategy.model, strategy.trained_weights())  # type: ignore[arg-type]
    return Embedder(encoder, strategy.device, strategy.precision, strategy.cache)


def _rows(strategy: FrozenStrategy, labels: Tensor, images: ImageSet) -> Tensor:
    """The head's row for each of a source's labels, or -1 for a class that it has not seen."""
    numbers = strategy.class_numbers.translate(labels, images.source.classes)
    return torch.tensor([strategy.head.rows.get(number, -1) for number in numbers.tolist()])


def _calibrate(strategy: FrozenStrategy, test: ImageSet) -> tuple[float | None, float | None]:
    """The temperature, and the calibration error in percent, from the known classes in ``test``.

    For the error, each half of the images gets the temperature that the other half gives.
    """
    layers, embed = strategy.head.layers(), _embedder(strategy)
    assert layers is not None
    found = embed_all(embed, test, strategy.eval_mb_size)
    rows = _rows(strategy, found.y, test)
    assert isinstance(embed.model, Encoder)
    classifier = Classifier(embed.model, layers, [], found.x[:0], strategy.head.unit_features)
    logits = classifier.to(found.x.device).logits(found.x).cpu()
    logits, rows = logits[rows >= 0], rows[rows >= 0]
    if len(rows) < 2:
        return None, None
    first, second = fixed_shuffle(len(rows), 3).tensor_split(2)
    confidence = torch.empty(len(rows))
    for scored, fitted in ((first, second), (second, first)):
        temperature = fit_temperature(logits[fitted], rows[fitted])
        confidence[scored] = (logits[scored] / temperature).softmax(dim=1).amax(dim=1)
    error = calibration_error(confidence, logits.argmax(dim=1) == rows)
    return fit_temperature(logits, rows), round(100 * error, 2)


def _examples(
    strategy: FrozenStrategy, learned: list[ImageSet], earlier: dict[str, Any] | None
) -> tuple[Tensor, Tensor]:
    """Unit features of an equal number of each class's images, with the head's row for each."""
    each, embed = max(1, EXAMPLES // len(strategy.head.rows)), _embedder(strategy)
    features = [earlier["examples"]] if earlier else []
    rows = [earlier["example_rows"]] if earlier else []
    for images in learned:
        shuffled = images[fixed_shuffle(len(images), 4)]
        found = embed_all(embed, shuffled[first_of_each(shuffled.labels, each)])
        features.append(unit(found.x).cpu())
        rows.append(_rows(strategy, found.y, images))
    all_features, all_rows = torch.cat(features), torch.cat(rows)
    order = fixed_shuffle(len(all_rows), 4)
    kept = order[first_of_each(all_rows[order], each)]
    return all_features[kept], all_rows[kept]


def keep_classifier(
    strategy: FrozenStrategy,
    data: ImageData,
    learned: list[ImageSet],
    earlier: dict[str, Any] | None,
    folder: Path,
) -> dict[str, Any]:
    """Write the classifier into ``folder``, and return its entries of the result.

    Test images that were held out only for want of others are learned too, once they have been
    scored. ``learned`` are the other images, and ``earlier`` is any classifier that this continues.
    """
    if not (strategy.images or strategy.head.rows) or strategy.head.layers() is None:
        return {}
    temperature, error = _calibrate(strategy, data.test) if data.test else (None, None)
    if temperature is None:
        temperature = earlier["temperature"] if earlier else 1.0
        log.info("no test image is of a known class, so the confidences are not calibrated anew")
    learns_test = data.spare_test and data.test is not None
    if learns_test and data.test:
        log.info("learning the %d held-out images too, for the saved classifier", len(data.test))
        mixed = data.test[fixed_shuffle(len(data.test), 5)]
        strategy.train(OnlineBenchmark(data, mixed, strategy.train_mb_size).train_stream)
        learned = [*learned, data.test]
    learned = [images for images in learned if len(images)]
    examples, example_rows = _examples(strategy, learned, earlier)
    names = strategy.class_numbers.names or data.classes
    keys = [images.keys() for images in learned] + ([earlier["keys"]] if earlier else [])
    stored = {
        "format": CLASSIFIER_FORMAT,
        "classes": [names[label] for label in strategy.head.rows],
        "layers": strategy.head.layers(),
        "trained": strategy.trained_weights(),
        "unit_features": strategy.head.unit_features,
        "temperature": temperature,
        "examples": examples,
        "example_rows": example_rows,
        "keys": torch.cat(keys).unique(),
        # The last checkpoint is from before those images, so that a resumed run can score them.
        "strategy": strategy.state_dict() if learns_test else None,
    }
    save_state(folder / FILE, stored)
    return {"calibration_error": error}
