"""From a name, a folder or a pair of datasets to `ImageData`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.streams.adapters import DatasetSource
from avalanche_ssocl.streams.cifar import load_cifar10, load_cifar100
from avalanche_ssocl.streams.core50 import load_core50
from avalanche_ssocl.streams.data import ImageData
from avalanche_ssocl.streams.folders import load_folder
from avalanche_ssocl.streams.imagenet import load_imagenet, load_imagenet100
from avalanche_ssocl.streams.images import ImageSet
from avalanche_ssocl.streams.places import load_places365
from avalanche_ssocl.streams.synthetic import synthetic_data
from avalanche_ssocl.views.pixels import image_tensor

DATASETS: dict[str, Callable[[Path, int | None, float], ImageData]] = {
    "cifar10": load_cifar10,
    "cifar100": load_cifar100,
    "imagenet": load_imagenet,
    "imagenet100": load_imagenet100,
    "core50": load_core50,
    "core50-objects": partial(load_core50, objects=True),
    "places365": load_places365,
    "synthetic": lambda root, size, crop: synthetic_data(size=size or 32),
}


def _from_datasets(train: Any, test: Any, size: int | None, crop: float) -> ImageData:
    if not len(train):
        raise ValueError("the training set is empty")
    sources = [DatasetSource(part, crop=crop) for part in (train, test) if part is not None]
    first = sources[0].first()
    is_image = getattr(first, "ndim", 2) > 1
    for source in sources:
        source.size = size or (min(image_tensor(first).shape[1:]) if is_image else None)
        source.transformed = size is None and (isinstance(first, Tensor) or not is_image)
    labels = [source.find_labels() for source in sources]
    if labels[0].min() < 0:
        if labels[0].max() >= 0:
            raise ValueError("some training images have a label of 0 or more and others have none")
        return ImageData("dataset", ImageSet(sources[0]))
    count = max(int(part.max()) for part in labels) + 1
    names = [str(name) for name in getattr(train, "classes", ())]
    classes = names if len(names) == count else [str(label) for label in range(count)]
    tests = None if test is None else ImageSet(sources[1])
    return ImageData("dataset", ImageSet(sources[0]), tests, classes)


def load_data(
    data: Any, root: str | Path | None = None, image_size: int | None = None, crop: float = 1.0
) -> ImageData:
    """Open a dataset without loading its images.

    Args:
        data: A name in `DATASETS`, a folder, or a pair of train and test datasets.
        root: Where a named dataset lies. By default ``~/.avalanche/data/NAME``.
        image_size: The side that images are scaled and cropped to.
        crop: With an ``image_size``, the share of the short side that is kept.
    """
    at_least(1, image_size=image_size)
    if isinstance(data, ImageData):
        return data
    if isinstance(data, str) and data in DATASETS:
        default = Path("~/.avalanche/data") / data.removesuffix("-objects")
        return DATASETS[data](Path(root or default).expanduser(), image_size, crop)
    if isinstance(data, str | Path):
        if root is not None or not (folder := Path(data).expanduser()).is_dir():
            kind = "a dataset name, as root requires" if root else "a folder or a dataset name"
            raise FileNotFoundError(f"{str(data)!r} is not {kind} ({', '.join(DATASETS)})")
        return load_folder(folder.resolve(), image_size, crop)
    if isinstance(data, list | tuple) and len(data) == 2:
        return _from_datasets(data[0], data[1], image_size, crop)
    raise ValueError("data must be a dataset name, a folder, or a pair of train and test datasets")


def describe(data: Any, root: str | Path | None, images: ImageData | None) -> dict[str, Any]:
    """What identifies a run's data, whichever folder the command was typed in."""

    def absolute(path: str | Path) -> str:
        return str(Path(path).expanduser().resolve())

    if isinstance(data, str | Path):
        name = data if data in DATASETS else absolute(data)
    else:
        name = images.name if images else "live"
    return {
        "data": name,
        "root": root and absolute(root),
        "data_digest": images and images.digest(),
    }
