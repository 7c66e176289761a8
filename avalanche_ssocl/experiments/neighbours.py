"""A sheet of images beside their nearest neighbours, which come nearest first in each row."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from avalanche_ssocl.data import ImageData
from avalanche_ssocl.data.dataset import balanced_sample
from avalanche_ssocl.data.images import evenly_spread
from avalanche_ssocl.heads.knn import nearest
from avalanche_ssocl.learning.roles import LabelFree
from avalanche_ssocl.views.framing import fit
from avalanche_ssocl.views.pixels import to_uint8

QUERIES, NEIGHBOURS, SIDE = 10, 9, 64
BORDER = 3
GAP = 16
"""The pixels between a query and its neighbours."""
RIGHT, WRONG, WHITE = (0, 150, 70), (220, 40, 40), (255, 255, 255)


def _tile(image: Tensor, is_right: bool | None) -> Image.Image:
    """A ``(3, H, W)`` image in a frame. A wrong one also loses a corner, for the colour-blind."""
    tile = Image.fromarray(
        fit(to_uint8(image[None]), SIDE)[0].permute(1, 2, 0).contiguous().numpy()
    )
    if is_right is False:
        ImageDraw.Draw(tile).polygon([(0, 0), (SIDE // 4, 0), (0, SIDE // 4)], WRONG)
    return ImageOps.expand(tile, BORDER, {True: RIGHT, False: WRONG, None: WHITE}[is_right])


def _save(lines: list[list[Image.Image]], folder: Path) -> None:
    step = SIDE + 2 * BORDER + 2
    sheet = Image.new("RGB", (max(map(len, lines)) * step + GAP, len(lines) * step), WHITE)
    for row, line in enumerate(lines):
        for column, tile in enumerate(line):
            sheet.paste(tile, (column * step + (GAP if column else 0), row * step))
    sheet.save(folder / "neighbours.png", compress_level=1)


def save_neighbours(strategy: LabelFree, data: ImageData, folder: Path) -> None:
    """Write ``neighbours.png`` for some test images, with neighbours from the training set."""
    assert data.test is not None
    queries = balanced_sample(data.test, QUERIES).read()
    if not len(queries.y):
        return
    rows = strategy.probe.neighbours(strategy.embed(queries.x), NEIGHBOURS)
    lines = []
    for query, label, nearest_rows in zip(queries.x, queries.y, rows, strict=True):
        found = data.train.source.read(nearest_rows)
        lines.append([_tile(query, None), *map(_tile, found.x, (found.y == label).tolist())])
    _save(lines, folder)


def save_frame_neighbours(frames: Tensor, features: Tensor, folder: Path) -> None:
    """Write ``neighbours.png`` for some of ``frames``, each of which is its own nearest."""
    queries = features[evenly_spread(len(frames), QUERIES)]
    rows = nearest(queries, features, 1 + NEIGHBOURS)[1].cpu()
    _save([[_tile(frame, None) for frame in line] for line in frames[rows]], folder)
