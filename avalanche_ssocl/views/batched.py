"""Views made in batches on the training device, with independent draws for every view."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor

from avalanche_ssocl.runtime.device import send
from avalanche_ssocl.views import colour, geometry
from avalanche_ssocl.views.base import Views
from avalanche_ssocl.views.recipes import BLUR_SIGMA, Recipe

# Uniform numbers per view: crop, jitter amounts, jitter order, five coin flips, blur width.
_DRAWS = (geometry.CROP_DRAWS, 4, 4, 5, 1)
_CPU_CHUNK_PIXELS = 2**19
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)


class BatchedViews(Views):
    """Renders recipes with tensor operations.

    Random numbers stay on the CPU, so choosing which views an operation touches never waits for
    the device.

    >>> views = BatchedViews([Recipe(count=4, size=16)])
    >>> views(torch.zeros(10, 3, 32, 32, dtype=torch.uint8))[0].shape
    torch.Size([4, 10, 3, 16, 16])
    """

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        self.recipes = list(recipes)

    def shapes(self, size: int) -> list[tuple[int, int]]:
        return [(recipe.count, recipe.size) for recipe in self.recipes]

    def draw(self, batch: int) -> Tensor:
        return torch.rand(batch, sum(recipe.count for recipe in self.recipes), sum(_DRAWS))

    def render(self, images: Tensor, draws: Tensor) -> list[Tensor]:
        images = images.float().div_(255)
        # A CPU is faster on pieces that stay in its cache.
        at_once = _CPU_CHUNK_PIXELS // images[:, 0].numel() if images.is_cpu else len(draws[0])
        per_recipe = draws.transpose(0, 1).split([recipe.count for recipe in self.recipes])
        rendered = [
            _render(images, chunk, recipe)
            for recipe, uniform in zip(self.recipes, per_recipe, strict=True)
            for chunk in uniform.split(max(at_once, 1))
        ]
        return [torch.cat(list(run)) for _, run in groupby(rendered, lambda v: v.shape[-1])]


def _render(images: Tensor, uniform: Tensor, recipe: Recipe) -> Tensor:
    """Render ``(views, batch, draws)`` numbers as ``(views, batch, 3, size, size)`` views."""
    crop, amounts, order, coins, width = uniform.flatten(0, 1).split(_DRAWS, dim=1)
    chances = (recipe.flip_p, recipe.jitter_p, recipe.grey_p, recipe.blur_p, recipe.solarise_p)
    flipped, jittered, greyed, blurred, solarised = (coins < torch.tensor(chances)).T

    views = _crop(images.repeat(len(uniform), 1, 1, 1), crop, flipped, recipe)
    _jitter(views, jittered, (2 * amounts - 1) * torch.tensor(recipe.jitter), order.argsort(dim=1))
    _change(views, greyed, colour.grey)
    _change(views, blurred, geometry.blur, geometry.between(BLUR_SIGMA, width[:, 0]))
    _change(views, solarised, colour.solarise)
    return views.unflatten(0, uniform.shape[:2])


def _crop(images: Tensor, uniform: Tensor, flipped: Tensor, recipe: Recipe) -> Tensor:
    """One random resized crop of each image, mirrored where ``flipped``."""
    shape = images.shape[2:]
    boxes = geometry.crop_boxes(uniform, shape, recipe.area, recipe.aspect)
    corner, extent = send(torch.stack(boxes).mT.contiguous(), images.device)
    # The matrices of both axes are made at once, at the longer side, and then cut to length.
    matrices = geometry.resize_matrices(
        corner.flatten(), extent.flatten(), max(shape), recipe.size, recipe.bicubic
    )
    rows, columns = matrices.chunk(2)
    rows, columns = rows[:, :, : shape[0]], columns[:, :, : shape[1]]
    columns = torch.where(send(flipped, images.device)[:, None, None], columns.flip(1), columns)
    return geometry.transform(images, rows, columns).clamp_(0, 1)


def _jitter(views: Tensor, chosen: Tensor, amounts: Tensor, order: Tensor) -> None:
    """Change the colours of the ``chosen`` views in place, each view in its own order.

    ``amounts`` is ``(views, 4)``, and ``order`` lists each view's four changes by their column.
    The costly turn of hue is made once for all views, so the other changes of a view are placed
    in up to three rounds before it and three after it.
    """
    hue_turn = (order == _HUE).int().argmax(dim=1)
    turns = hue_turn + torch.arange(-_HUE, _HUE + 1)[:, None]  # (rounds, views)
    due = chosen & (turns >= 0) & (turns <= _HUE)
    rows = due.nonzero()[:, 1]
    kinds = order[rows, turns[due]]
    amount = amounts[rows, kinds]
    numbers = [amount, 1 + amount, amount * (kinds == _CONTRAST), amount * (kinds == _SATURATION)]

    counts = due.sum(dim=1).tolist()
    all_rows = send(rows, views.device).split(counts)
    all_numbers = send(torch.stack(numbers), views.device)[..., None, None, None].split(counts, 1)
    for index, (rows, (amount, *blending)) in enumerate(zip(all_rows, all_numbers, strict=True)):
        if len(rows):
            some = views.index_select(0, rows)
            changed = colour.hue(some, amount) if index == _HUE else colour.blend(some, *blending)
            views.index_copy_(0, rows, changed)


def _change(
    views: Tensor, chosen: Tensor, operation: Callable[..., Tensor], *per_view: Tensor
) -> None:
    """Apply ``operation`` in place to the ``chosen`` views, with their rows of ``per_view``."""
    rows = chosen.nonzero()[:, 0]
    if not len(rows):
        return
    arguments = [send(values[rows], views.device) for values in per_view]
    rows = send(rows, views.device)
    changed = operation(views.index_select(0, rows), *arguments)
    views.index_copy_(0, rows, changed.expand(-1, 3, -1, -1))
