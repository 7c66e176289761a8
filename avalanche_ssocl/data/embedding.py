"""The features of a whole dataset."""

from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.data.images import Batch, ImageSet
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.tensors import all_finite


def embed_shared(embed: Embedder, x: Tensor) -> Tensor:
    """Features of ``x``, with the work split among the ranks."""
    features = distributed.join(embed(distributed.share(x)), len(x))
    if not all_finite([features]):
        raise FloatingPointError("the model's features contain NaN or infinite values")
    return features


def embed_all(embed: Embedder, data: Any, batch_size: int = 256) -> Batch:
    """The features, labels and rows of an image set, a dataset or a stream."""
    model = embed.model
    size, framing = (model.size, model.framing) if isinstance(model, Encoder) else (None, None)
    sets = image_sets(data, embed.raw, size, framing)
    features, filled, columns = None, 0, []
    for batch in (each for images in sets for each in images.batches(batch_size) if len(each.y)):
        embedded = embed_shared(embed, batch.x)
        if features is None:  # Filled in place, since joining the batches would hold them twice.
            features = embedded.new_empty(sum(map(len, sets)), *embedded.shape[1:])
        features[filled : filled + len(embedded)] = embedded
        filled += len(embedded)
        columns.append(batch[1:])
    if features is None:
        raise ValueError("there are no readable images to embed")
    return Batch(features[:filled], *map(torch.cat, zip(*columns, strict=True)))


def refuse_trained_on(encoder: Encoder, test: ImageSet) -> None:
    """Refuse to score ``encoder`` on images whose labels it was trained on."""
    if not len(encoder.labelled_images):
        return
    known = int(torch.isin(test.keys(), encoder.labelled_images).sum())
    if known > test.source.tolerated_copies * len(test):
        raise ValueError(
            f"the encoder was trained on {known:,} of the {len(test):,} test images, with their"
            " labels: test on other images, or pre-train with the same test set or --holdout"
        )
