"""Our image sets as datasets for Avalanche's own strategies."""

import torch
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.benchmarks.utils.classification_dataset import (
    TaskAwareSupervisedClassificationDataset,
)
from torch import Tensor
from torch.utils.data import Dataset

from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.data.images import ImageSet
from avalanche_ssocl.views.pixels import to_float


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
