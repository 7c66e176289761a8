"""Views made in batches on the training device, with independent draws for every view."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor

from avalanche_ssocl.views import colour, geometry
from avalanche_ssocl.views.base import Views
from avalanche_ssocl.views.recipes import BLUR_SIGMA, Recipe

# Uniform numbers per view: crop, jitter amounts, jitter order, five coin flips, blur width.
_DRAWS = (geometry.CROP_DRAWS, 4, 4, 5, 1)
_CPU_CHUNK_PIXELS = 2**19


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
        at_once = len(draws[0]) if images.is_cuda else _CPU_CHUNK_PIXELS // images[:, 0].numel()
        per_recipe = draws.transpose(0, 1).split([recipe.count for recipe in self.recipes])
        rendered = [
            _render(images, chunk, recipe)
            for recipe, uniform in zip(self.recipes, per_recipe, strict=True)
            for chunk in uniform.split(max(at_once, 1))
        ]
        return [torch.cat(list(run)) for _, run in groupby(rendered, lambda v: v.shape[-1])]


def _render(images: Tensor, uniform: Tensor, recipe: Recipe) -> Tensor:
    """Render ``(views, batch, draws)`` numbers as ``(views, batch, 3, size, size)`` views."""

    def send(tensor: Tensor) -> Tensor:
        return tensor.to(images.device, non_blocking=True)

    def change(chosen: Tensor, operation: Callable[..., Tensor], *per_view: Tensor) -> None:
        rows = chosen.nonzero()[:, 0]
        if len(rows):
            arguments = [send(values[rows]) for values in per_view]
            rows = send(rows)
            changed = operation(views.index_select(0, rows), *arguments)
            views.index_copy_(0, rows, changed.expand(-1, 3, -1, -1))

    def blur(chosen: Tensor, sigma: Tensor) -> Tensor:
        matrices = geometry.blur_matrices(sigma, recipe.size)
        return geometry.transform(chosen, matrices, matrices)

    crop, amounts, order, coins, width = uniform.flatten(0, 1).split(_DRAWS, dim=1)
    chances = (recipe.flip_p, recipe.jitter_p, recipe.grey_p, recipe.blur_p, recipe.solarise_p)
    flipped, jittered, greyed, blurred, solarised = (coins < torch.tensor(chances)).T

    shape = images.shape[2:]
    corner, extent = map(send, geometry.crop_boxes(crop, shape, recipe.area, recipe.aspect))
    rows, columns = (
        geometry.resize_matrices(corner[:, i], extent[:, i], shape[i], recipe.size, recipe.bicubic)
        for i in (0, 1)
    )
    columns = torch.where(send(flipped)[:, None, None], columns.flip(1), columns)
    views = geometry.transform(images.repeat(len(uniform), 1, 1, 1), rows, columns).clamp_(0, 1)

    amounts = ((2 * amounts - 1) * torch.tensor(recipe.jitter)).T[..., None, None, None]
    for turn in order.argsort(dim=1).T:
        for index, operation in enumerate(colour.JITTERS):
            change(jittered & (turn == index), operation, amounts[index])
    change(greyed, colour.grey)
    change(blurred, blur, geometry.between(BLUR_SIGMA, width[:, 0]))
    change(solarised, colour.solarise)
    return views.unflatten(0, uniform.shape[:2])
