"""Winograd's 3x3 convolution (Lavin and Gray 2016), as matrix products.

A 4x4 tile of the output depends on a 6x6 tile of the input. In the right basis, the convolution of
such a tile is 36 products, where the direct sum has 144. Each change of basis is a matrix product
along the rows and another along the columns. The result is the direct one, to about 1e-5.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

TILE = 4
POINTS = TILE + 2
"""The side of an input tile, and the size of the basis along one axis."""
_BASES: dict[str, list[list[float]]] = {
    "input": [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    # The first and last of the six pixels are in the next tiles.
    "output": [
        [0, 1, 0, 0, 0, 0],
        [0, 1, 1, 1, 1, 0],
        [0, 1, -1, 1, -1, 0],
        [0, 1, 2, 4, 8, 0],
        [0, 1, -2, 4, -8, 0],
        [0, 0, 0, 0, 1, 0],
    ],
    "filter": [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
}
"""The paper's B transposed, A and G, for F(4x4, 3x3)."""
_TILES_AT_ONCE = 256
"""For each thread. So many stay in the processor's cache."""
_FILTERS_AT_ONCE = 2**17
"""A wider layer goes in parts. Transformed, its filters would take new memory at every call."""
_COPY_COST = 30
_FILTER_COST = 50
"""What it costs to move a pixel's value, and to transform a filter's, in multiplications."""


def _tiles(side: int) -> int:
    return math.ceil(side / TILE)


@functools.cache
@torch.inference_mode(False)
def _along(basis: str, side: int) -> Tensor:
    """``(6 * tiles, side)``: cuts a padded line of pixels into tiles, and changes their basis."""
    tiles = _tiles(side)
    matrix = torch.zeros(POINTS, tiles, TILE * tiles + 2, dtype=torch.float32, device="cpu")
    for tile in range(tiles):
        matrix[:, tile, TILE * tile : TILE * tile + POINTS] = matrix.new_tensor(_BASES[basis])
    return matrix[:, :, 1 : side + 1].reshape(-1, side)


def _to_basis(maps: Tensor, basis: str) -> Tensor:
    """``(batch, channels, H, W)`` to ``(36, all the tiles, channels)``."""
    _, channels, height, width = maps.shape
    across, down = _along(basis, width), _along(basis, height)
    rows = maps.permute(2, 3, 0, 1).reshape(height, width, -1)
    columns = (across.expand(height, -1, -1) @ rows).view(height, POINTS, -1).transpose(0, 1)
    return (down.expand(POINTS, -1, -1) @ columns).view(POINTS**2, -1, channels)


def _from_basis(tiles: Tensor, basis: str, height: int, width: int) -> Tensor:
    """The transpose of `_to_basis`."""
    across, down = _along(basis, width), _along(basis, height)
    columns = tiles.view(POINTS, len(down), -1)
    rows = tiles.new_empty(height, POINTS, columns.shape[2])
    rows.transpose(0, 1).baddbmm_(down.T.expand(POINTS, -1, -1), columns, beta=0)
    maps = across.T.expand(height, -1, -1) @ rows.view(height, len(across), -1)
    return maps.view(height, width, -1, tiles.shape[2]).permute(2, 3, 0, 1)


def _filter_basis(like: Tensor) -> Tensor:
    """``(36, 9)``, for both axes at once."""
    basis = like.new_tensor(_BASES["filter"])
    return torch.kron(basis, basis)


def _filters(weight: Tensor) -> Tensor:
    """``(after, before, 3, 3)`` to ``(36, after, before)``."""
    taps = weight.permute(3, 2, 0, 1).reshape(9, -1)
    return (_filter_basis(weight) @ taps).view(-1, *weight.shape[:2])


def _pieces(maps: Tensor) -> list[slice]:
    """The batch, in pieces of about equal size that fit in the cache."""
    batch, _, height, width = maps.shape
    tiles = batch * _tiles(height) * _tiles(width)
    step = math.ceil(batch / math.ceil(tiles / (_TILES_AT_ONCE * torch.get_num_threads())))
    return [slice(start, start + step) for start in range(0, batch, step)]


class _Winograd(torch.autograd.Function):
    """Stores only its two arguments. Autograd would store the tiles, which are far larger."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        filters, (height, width) = _filters(weight), x.shape[2:]
        shape = (len(x), len(weight), height, width)
        y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        for piece in _pieces(x):
            products = _to_basis(x[piece], "input") @ filters.mT
            y[piece] = _from_basis(products, "output", height, width)
        return y

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), (grad_y,) = ctx.saved_tensors, grad_outputs
        filters, (height, width) = _filters(weight), x.shape[2:]
        grad_x, grad_filters = torch.empty_like(x), torch.empty_like(filters)
        for piece in _pieces(x):
            grad_products = _to_basis(grad_y[piece], "output")
            grad_x[piece] = _from_basis(grad_products @ filters, "input", height, width)
            kept = 1 if piece.start else 0  # The first piece starts the sum.
            grad_filters.baddbmm_(grad_products.mT, _to_basis(x[piece], "input"), beta=kept)
        grad_taps = _filter_basis(weight).T @ grad_filters.flatten(1)
        return grad_x, grad_taps.view(3, 3, *weight.shape[:2]).permute(2, 3, 1, 0)


def winograd(x: Tensor, weight: Tensor) -> Tensor:
    """``conv2d(x, weight, padding=1)``, for float32 on the CPU."""
    groups = weight.split(math.ceil(_FILTERS_AT_ONCE / weight.shape[1]))
    parts: list[Tensor] = [_Winograd.apply(x, group) for group in groups]
    return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


def relative_cost(shape: tuple[int, ...], after: int) -> float:
    """Its multiplications over the direct sum's, for an input's ``shape`` and ``after`` filters."""
    batch, before, height, width = shape
    down, across = POINTS * _tiles(height), POINTS * _tiles(width)
    products = batch * down * across * before * after
    bases = batch * (before + after) * height * (across * (width + down) + _COPY_COST * width)
    filters = _FILTER_COST * POINTS**2 * before * after
    return (products + bases + filters) / (9 * batch * height * width * before * after)
