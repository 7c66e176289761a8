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
    parts = [
        batch._replace(x=embed_shared(embed, batch.x))
        for images in image_sets(data, embed.raw, size, framing)
        for batch in images.batches(batch_size)
        if len(batch.y)
    ]
    if not parts:
        raise ValueError("there are no readable images to embed")
    return Batch(*map(torch.cat, zip(*parts, strict=True)))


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
