"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009)."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.folders import folder_table, split_folders
from avalanche_ssocl.data.images import ArraySource, ImageSet
from avalanche_ssocl.data.table import open_table
from avalanche_ssocl.views.framing import WHOLE, Framing

SUPERCLASSES = (
    "beaver dolphin otter seal whale",
    "aquarium_fish flatfish ray shark trout",
    "orchid poppy rose sunflower tulip",
    "bottle bowl can cup plate",
    "apple mushroom orange pear sweet_pepper",
    "clock keyboard lamp telephone television",
    "bed chair couch table wardrobe",
    "bee beetle butterfly caterpillar cockroach",
    "bear leopard lion tiger wolf",
    "bridge castle house road skyscraper",
    "cloud forest mountain plain sea",
    "camel cattle chimpanzee elephant kangaroo",
    "fox porcupine possum raccoon skunk",
    "crab lobster snail spider worm",
    "baby boy girl man woman",
    "crocodile dinosaur lizard snake turtle",
    "hamster mouse rabbit shrew squirrel",
    "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "bicycle bus motorcycle pickup_truck train",
    "lawn_mower rocket streetcar tank tractor",
)


_BATCH_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}


def _load(name: str, root: Path, size: int | None) -> ImageData:
    train_folder = split_folders(root)[0]
    if train_folder and not (root / _BATCH_FOLDERS[name]).exists():
        return open_table(name, folder_table(train_folder.parent), size, WHOLE if size else None)
    from torchvision import datasets  # It takes a second to import.

    kind = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
    root = root.parent if root.name == kind.base_folder else root
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Ranks and sweeps start together, and only the first may download and unpack.
        with FileLock(root / ".ssocl.lock") if os.access(root, os.W_OK) else nullcontext():
            splits = [kind(root, train, download=True) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise FileNotFoundError(
            f"{name} is not in {root} and could not be downloaded ({error}): unpack {kind.url}"
            f" there to get {kind.base_folder}/, or give a folder with train/CLASS/ and test/CLASS/"
        ) from error
    pixels = [torch.from_numpy(split.data).permute(0, 3, 1, 2).contiguous() for split in splits]
    train, test = (
        ImageSet(ArraySource(images, torch.tensor(split.targets), size))
        for images, split in zip(pixels, splits, strict=True)
    )
    return ImageData(name, train, test, splits[0].classes)


def load_cifar10(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """From torchvision's files, which are downloaded when absent, or from class folders."""
    data = _load("cifar10", root, size)
    halved = [0, 2, 4, 5, 7, 8] if len(data.classes) == 10 else None
    return replace(data, halved=halved, independent=True)


def load_cifar100(root: Path, size: int | None, framing: Framing | None) -> ImageData:
    """Streamed by superclass and scored on the fine labels, which name any class folders."""
    data = _load("cifar100", root, size)
    superclass = {name: i for i, names in enumerate(SUPERCLASSES) for name in names.split()}
    if unknown := [name for name in data.classes if name not in superclass]:
        raise ValueError(f"{unknown[0]!r} in {root} is not one of CIFAR-100's fine labels")
    groups = [superclass[name] for name in data.classes]
    return replace(data, groups=groups, halved=[0, 4, 9, 14, 19], independent=True)
