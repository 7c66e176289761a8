"""A sheet of test images beside their nearest training images."""

from pathlib import Path

import torch
from torchvision.utils import save_image

from avalanche_ssocl.data import ImageData
from avalanche_ssocl.data.dataset import balanced_sample
from avalanche_ssocl.learning.roles import LabelFree
from avalanche_ssocl.views.framing import fit
from avalanche_ssocl.views.pixels import to_float

QUERIES, NEIGHBOURS, SIDE = 10, 9, 64


def save_neighbours(strategy: LabelFree, data: ImageData, folder: Path) -> None:
    """Write ``neighbours.png``: each row is a test image, then its neighbours, nearest first."""
    assert data.test is not None
    queries = balanced_sample(data.test, QUERIES).read().x
    if not len(queries):
        return
    rows = strategy.probe.neighbours(strategy.embed(queries), NEIGHBOURS)
    lines = [
        torch.cat([query[None], data.train.source.read(nearest).x])
        for query, nearest in zip(queries, rows, strict=True)
    ]
    sheet = to_float(fit(torch.cat(lines), SIDE))
    save_image(sheet, folder / "neighbours.png", nrow=len(lines[0]), pad_value=1)
