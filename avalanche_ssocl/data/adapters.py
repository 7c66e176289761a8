"""The datasets and experiences of PyTorch, Hugging Face and Avalanche as image sets."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from avalanche_ssocl.data.images import (
    UNLABELLED,
    Batch,
    ImageSet,
    Source,
    evenly_spread,
    pixel_key,
)
from avalanche_ssocl.data.items import (
    LABEL_KEYS,
    Item,
    as_item,
    class_names,
    first_key,
    label_value,
)
from avalanche_ssocl.runtime.compat import is_instance, without_normalisation
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.views.depth import WhiteLevel
from avalanche_ssocl.views.framing import WHOLE, Framing, fit
from avalanche_ssocl.views.pixels import (
    deep_pixels,
    image_tensor,
    to_uint8,
)

SAMPLE = 32
"""The items that are looked at to learn what a dataset is like."""
_GREY_MODES = ("1", "L")


def raw_batch(
    images: Sequence[Any],
    size: int | None,
    framing: Framing = WHOLE,
    white: WhiteLevel | None = None,
) -> Tensor:
    """Images of any kinds and sizes as one uint8 batch. The first one sets a missing ``size``."""
    tensors = [image_tensor(image, white) for image in images]
    size = size or min(tensors[0].shape[1:])
    alike = len({(tensor.shape, tensor.dtype) for tensor in tensors}) == 1
    groups = [torch.stack(tensors)] if alike else [tensor[None] for tensor in tensors]
    return torch.cat([fit(to_uint8(group.cpu()), size, framing) for group in groups])


def _numbers(values: Iterable[Any], default: int) -> Tensor:
    """Labels or tasks as numbers. What is no number is not needed yet, and becomes ``default``."""
    numbers = []
    for value in values:
        try:
            number = label_value(value)
        except ValueError:
            number = None
        numbers.append(number if isinstance(number, int) else default)
    return torch.tensor(numbers, dtype=torch.long)


class DatasetSource(Source):
    """A PyTorch, Avalanche or Hugging Face dataset. See `as_item` for the forms of an item.

    Args:
        dataset: An Avalanche dataset is read through its eval transforms.
        raw: Give uint8 images, with any ``Normalize`` skipped. Otherwise ``x`` is left as it is.

    Attributes:
        transformed: Whether a model with no preprocessing of its own gets ``x`` as it is.
        numbered: Whether ``labels`` has been filled in, and stands for the items' own labels.
    """

    def __init__(
        self,
        dataset: Any,
        raw: bool = True,
        size: int | None = None,
        framing: Framing | None = None,
    ) -> None:
        super().__init__(torch.full((len(dataset),), UNLABELLED), size, framing)
        # Only Avalanche's third field is surely a task. Elsewhere it may be an index or a path.
        self.has_tasks = is_instance(dataset, "avalanche.benchmarks.utils", "AvalancheDataset")
        self.dataset = dataset.eval() if self.has_tasks else dataset
        self.raw, self.classes = raw, class_names(dataset)
        self.transformed = self.numbered = False
        self._white: WhiteLevel | None = None

    def serving(self, raw: bool, size: int | None, framing: Framing | None) -> Source:
        if raw or not self.transformed:
            return super().serving(raw, size, framing)
        untouched = copy.copy(self)
        untouched.raw = False
        return untouched

    def items(self, rows: Iterable[int]) -> list[Item]:
        """Some items, as the dataset gives them."""
        return [as_item(self.dataset[row]) for row in rows]

    def sample(self) -> list[Item]:
        """A few items, from the first to the last."""
        return self.items(evenly_spread(len(self.labels), SAMPLE))

    def own_labels(self) -> list[Any]:
        """Every item's label: from a column if some items agree with it, else item by item."""
        size = len(self.labels)
        column = getattr(self.dataset, "targets", ())
        if isinstance(columns := getattr(self.dataset, "features", None), dict):  # Hugging Face.
            column = self.dataset[key] if (key := first_key(columns, LABEL_KEYS)) else ()
        if len(column) == size:
            listed = list(column)
            sample = [listed[row] for row in evenly_spread(size, SAMPLE)]
            if list(map(label_value, sample)) == [label_value(item.y) for item in self.sample()]:
                return listed
        return [as_item(self.dataset[row]).y for row in range(size)]

    def number_names(self) -> None:
        """If the labels are names, number them in order of appearance."""
        if isinstance(self.items([0])[0].y, str | bytes):
            names = [str(label_value(label)) for label in self.own_labels()]
            self.classes, self.numbered = list(dict.fromkeys(names)), True
            number_of = {name: number for number, name in enumerate(self.classes)}
            self.labels = torch.tensor([number_of[name] for name in names])

    def keys(self, rows: Tensor) -> Tensor:
        keys = []
        with seeded("keys"):  # So that a random transform gives the same pixels each time.
            for row in rows.tolist():
                x = self.items([row])[0].x
                x = x.detach().cpu().double() if isinstance(x, Tensor) else x
                keys.append(pixel_key(np.asarray(x)))
        return rows.new_tensor(keys)

    def _white_for(self, x: Any) -> WhiteLevel | None:
        """Deep images share a white level, which is found when the first of them comes."""
        if self._white is None and deep_pixels(x) is not None:
            self._white = WhiteLevel()
            for item in self.sample():
                if (pixels := deep_pixels(item.x)) is not None:
                    self._white.observe(pixels)
        return self._white

    def _as_given(self, xs: list[Any]) -> Tensor:
        if isinstance(xs[0], Image.Image):
            channels = 1 if xs[0].mode in _GREY_MODES else 3
            return torch.stack([image_tensor(x, self._white_for(x))[:channels] for x in xs])
        return torch.from_numpy(np.stack(xs)) if isinstance(xs[0], np.ndarray) else torch.stack(xs)

    def read(self, rows: Tensor) -> Batch:
        with without_normalisation() if self.raw else nullcontext():
            items = self.items(rows.tolist())
        xs = [item.x for item in items]
        if not items:
            x = torch.empty(0)
        elif self.raw:
            x = raw_batch(xs, self.side, self.frame, self._white_for(xs[0]))
            self.usual_size = self.usual_size or x.shape[-1]
        else:
            x = self._as_given(xs)
        labels = self.labels[rows] if self.numbered else _numbers((i.y for i in items), UNLABELLED)
        tasks = _numbers((item.task if self.has_tasks else 0 for item in items), 0)
        return Batch(x, labels, tasks, rows)


def _is_experience(data: Any) -> bool:
    return is_instance(data, "avalanche.benchmarks.scenarios", "CLExperience")


def image_sets(
    data: Any, raw: bool = True, size: int | None = None, framing: Framing | None = None
) -> list[ImageSet]:
    """An image set, dataset, experience or stream of experiences, as image sets."""
    if isinstance(images := getattr(data, "image_set", data), ImageSet):
        served = images.source.serving(raw, size, framing)
        return [images if served is images.source else ImageSet(served, images.rows)]
    if _is_experience(data):
        return image_sets(data.dataset, raw, size, framing)
    is_list = isinstance(data, list | tuple) and data and _is_experience(data[0])
    if is_list or is_instance(data, "avalanche.benchmarks.scenarios", "CLStream"):
        return [part for experience in data for part in image_sets(experience, raw, size, framing)]
    if not hasattr(data, "__getitem__") or isinstance(data, str):
        raise ValueError(
            f"expected a dataset, an experience or a stream, got {type(data).__name__}"
        )
    source = DatasetSource(data, raw, size, framing)
    if len(data) and not source.has_tasks:
        source.number_names()
    return [ImageSet(source)]


def labels_of(data: Any) -> Tensor:
    """Every label in an image set, dataset, experience or stream."""
    parts = image_sets(data, raw=False)
    for part in parts:
        if isinstance(part.source, DatasetSource) and not part.source.numbered:
            part.source.labels = _numbers(part.source.own_labels(), UNLABELLED)
    return torch.cat([part.labels for part in parts])
