"""A sheet of images beside their nearest neighbours, which come nearest first in each row."""

from pathlib import Path

import torch
from torch import Tensor
from torchvision.utils import save_image

from avalanche_ssocl.data import ImageData
from avalanche_ssocl.data.dataset import balanced_sample
from avalanche_ssocl.data.images import evenly_spread
from avalanche_ssocl.heads.knn import nearest
from avalanche_ssocl.learning.roles import LabelFree
from avalanche_ssocl.views.framing import fit
from avalanche_ssocl.views.pixels import to_float

QUERIES, NEIGHBOURS, SIDE = 10, 9, 64


def _save(lines: list[Tensor], folder: Path) -> None:
    sheet = to_float(fit(torch.cat(lines), SIDE))
    save_image(sheet, folder / "neighbours.png", nrow=len(lines[0]), pad_value=1)


def save_neighbours(strategy: LabelFree, data: ImageData, folder: Path) -> None:
    """Write ``neighbours.png`` for some test images, with neighbours from the training set."""
    assert data.test is not None
    queries = balanced_sample(data.test, QUERIES).read().x
    if not len(queries):
        return
    rows = strategy.probe.neighbours(strategy.embed(queries), NEIGHBOURS)
    lines = [
        torch.cat([query[None], data.train.source.read(found).x])
        for query, found in zip(queries, rows, strict=True)
    ]
    _save(lines, folder)


def save_frame_neighbours(frames: Tensor, features: Tensor, folder: Path) -> None:
    """Write ``neighbours.png`` for some of ``frames``, each of which is its own nearest."""
    queries = features[evenly_spread(len(frames), QUERIES)]
    rows = nearest(queries, features, 1 + NEIGHBOURS)[1].cpu()
    _save(list(frames[rows]), folder)
