"""Between image sets and the datasets and experiences of PyTorch and Avalanche."""

import copy
import operator
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks.scenarios import CLExperience
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.benchmarks.utils.classification_dataset import (
    TaskAwareSupervisedClassificationDataset,
)
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_tensor

from avalanche_ssocl.streams.images import UNLABELLED, Batch, ImageSet, Source
from avalanche_ssocl.views.pixels import (
    fit,
    image_tensor,
    to_float,
    to_uint8,
    without_normalisation,
)


def raw_batch(images: Sequence[Any], size: int | None, crop: float = 1.0) -> Tensor:
    """Images of any kinds and sizes as one uint8 batch. The first one sets a missing ``size``."""
    tensors = [image_tensor(image) for image in images]
    size = size or min(tensors[0].shape[1:])
    alike = len({(tensor.shape, tensor.dtype) for tensor in tensors}) == 1
    groups = [torch.stack(tensors)] if alike else [tensor[None] for tensor in tensors]
    return torch.cat([fit(to_uint8(group.cpu()), size, crop) for group in groups])


def _whole_numbers(items: Sequence[Sequence[Any]], field: int, default: int) -> Tensor:
    def number(item: Sequence[Any]) -> int:
        try:
            return int(item[field]) if item[field] == int(item[field]) else default
        except (IndexError, TypeError, ValueError, RuntimeError):
            return default

    try:
        return torch.tensor([operator.index(item[field]) for item in items], dtype=torch.long)
    except (IndexError, TypeError):
        return torch.tensor([number(item) for item in items], dtype=torch.long)


class DatasetSource(Source):
    """A PyTorch or Avalanche dataset of ``x``, ``(x,)``, ``(x, y)`` or ``(x, y, task)`` items.

    Args:
        dataset: An Avalanche dataset is read through its eval transforms.
        raw: Give uint8 images, with any ``Normalize`` skipped. Otherwise ``x`` is left as it is.
    """

    def __init__(
        self, dataset: Any, raw: bool = True, size: int | None = None, crop: float = 1.0
    ) -> None:
        super().__init__(torch.full((len(dataset),), UNLABELLED))
        self.dataset = dataset.eval() if isinstance(dataset, AvalancheDataset) else dataset
        self.raw, self.size, self.crop = raw, size, crop
        self.transformed = False

    def serving(self, raw: bool, size: int | None, crop: float) -> Source:
        """A model with no preprocessing of its own gets a ``transformed`` dataset's items whole."""
        if raw or not self.transformed:
            return self
        untouched = copy.copy(self)
        untouched.raw = False
        return untouched

    def first(self) -> Any:
        """The first ``x``, as the dataset gives it."""
        return self._items([0])[0][0]

    def _items(self, rows: Iterable[int]) -> list[Sequence[Any]]:
        items = (self.dataset[row] for row in rows)
        return [item if isinstance(item, list | tuple) else (item,) for item in items]

    def find_labels(self) -> Tensor:
        """Fill in ``labels``: from ``targets`` if some items agree with it, else item by item."""
        size = len(self.labels)
        sample = torch.linspace(0, size - 1, min(size, 32)).long()
        targets = getattr(self.dataset, "targets", ())
        if len(targets) == size:
            self.labels = _whole_numbers([(target,) for target in targets], 0, UNLABELLED)
            if self.labels[sample].equal(self._labels_of(sample.tolist())):
                return self.labels
        self.labels = torch.cat(
            [self._labels_of(r.tolist()) for r in torch.arange(size).split(256)]
        )
        return self.labels

    def _labels_of(self, rows: Iterable[int]) -> Tensor:
        return _whole_numbers(self._items(rows), 1, UNLABELLED)

    def read(self, rows: Tensor) -> Batch:
        with without_normalisation() if self.raw else nullcontext():
            items = self._items(rows.tolist())
        xs = [item[0] for item in items]
        if not items:
            x = torch.empty(0)
        elif self.raw:
            x = raw_batch(xs, self.size, self.crop)
            self.size = x.shape[-1]
        elif isinstance(xs[0], Image.Image):
            x = torch.stack([to_tensor(image) for image in xs])
        else:
            x = torch.from_numpy(np.stack(xs)) if isinstance(xs[0], np.ndarray) else torch.stack(xs)
        has_task = bool(items) and len(items[0]) > 2
        task = _whole_numbers(items, -1, 0) if has_task else torch.zeros_like(rows)
        return Batch(x, _whole_numbers(items, 1, UNLABELLED), task, rows)


def image_sets(
    data: Any, raw: bool = True, size: int | None = None, crop: float = 1.0
) -> list[ImageSet]:
    """An image set, dataset, experience or stream of experiences, as image sets."""
    if isinstance(images := getattr(data, "image_set", data), ImageSet):
        source = images.source.serving(raw, size, crop)
        return [images if source is images.source else ImageSet(source, images.rows)]
    if isinstance(data, CLExperience):
        return image_sets(data.dataset, raw, size, crop)
    if hasattr(data, "exps_iter") or (
        isinstance(data, list | tuple) and data and isinstance(data[0], CLExperience)
    ):
        return [part for experience in data for part in image_sets(experience, raw, size, crop)]
    if not hasattr(data, "__getitem__") or isinstance(data, str):
        raise ValueError(
            f"expected a dataset, an experience or a stream, got {type(data).__name__}"
        )
    return [ImageSet(DatasetSource(data, raw, size, crop))]


def labels_of(data: Any) -> Tensor:
    """Every label in an image set, dataset, experience or stream."""
    parts = image_sets(data, raw=False)
    for part in parts:
        if isinstance(part.source, DatasetSource) and part.source.labels.eq(UNLABELLED).all():
            part.source.find_labels()
    return torch.cat([part.labels for part in parts])


class _Items(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: ImageSet) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        batch = self.images[index : index + 1].read()
        if not len(batch.y):
            raise OSError(f"an image became unreadable: {list(self.images.source.skipped)[-1]}")
        return to_float(batch.x[0]), int(batch.y[0])


def avalanche_dataset(images: ImageSet) -> AvalancheDataset:
    """``images`` as ``(x, y, task)`` items for Avalanche's own strategies; uint8 becomes [0, 1]."""
    (images,) = image_sets(images, raw=False)
    if images.source.threaded:  # A dataset cannot skip an item, so look first.
        readable = [images.source.read(rows).rows for rows in images.rows.split(256)]
        images = ImageSet(images.source, torch.cat(readable))
    attributes = [
        DataAttribute(images.labels.tolist(), "targets"),
        DataAttribute([0] * len(images), "targets_task_labels", use_in_getitem=True),
    ]
    return TaskAwareSupervisedClassificationDataset([_Items(images)], data_attributes=attributes)
