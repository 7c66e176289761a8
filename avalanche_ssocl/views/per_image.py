"""Views from Lightly's transforms, which take one PIL image at a time.

Lightly and torchvision take seconds to import, so that happens only when they are needed.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.runtime.compat import without_normalisation
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.views.base import Views
from avalanche_ssocl.views.recipes import BLUR_SIGMA, Recipe


def lightly_transform(recipes: Sequence[Recipe]) -> Callable[[Any], Sequence[Any]]:
    """The recipes as a Lightly multi-view transform, with values in [0, 1]."""
    from lightly.transforms import GaussianBlur, RandomSolarization
    from lightly.transforms.multi_view_transform import MultiViewTransform
    from torchvision import transforms

    def one_view(recipe: Recipe) -> transforms.Compose:
        mode = transforms.InterpolationMode("bicubic" if recipe.bicubic else "bilinear")
        return transforms.Compose(
            [
                transforms.RandomResizedCrop(recipe.size, recipe.area, recipe.aspect, mode),
                transforms.RandomHorizontalFlip(recipe.flip_p),
                transforms.RandomApply([transforms.ColorJitter(*recipe.jitter)], recipe.jitter_p),
                transforms.RandomGrayscale(recipe.grey_p),
                GaussianBlur(prob=recipe.blur_p, sigmas=BLUR_SIGMA),
                RandomSolarization(recipe.solarise_p),
                transforms.ToTensor(),
            ]
        )

    return MultiViewTransform([one_view(r) for r in recipes for _ in range(r.count)])


class PerImageViews(Views):
    """Adapts any callable from a PIL image to a list of views.

    Its ``Normalize`` steps are skipped: the encoder normalises, so that training and evaluation
    cannot disagree.
    """

    def __init__(self, transform: Callable[[Any], Sequence[Any]]) -> None:
        self.transform = transform

    def draw(self, batch: int) -> Tensor:
        return torch.randint(2**62, (batch,))

    def render(self, images: Tensor, draws: Tensor) -> list[Tensor]:
        from torchvision.transforms.functional import to_pil_image, to_tensor

        per_image = []
        with without_normalisation():
            for image, seed in zip(images.cpu(), draws.tolist(), strict=True):
                with seeded(seed):
                    views = self.transform(to_pil_image(image))
                if not isinstance(views, list | tuple):
                    raise ValueError("transform must return a list of views, as Lightly's do")
                per_image.append([v if isinstance(v, Tensor) else to_tensor(v) for v in views])
        stacked = [torch.stack(view) for view in zip(*per_image, strict=True)]
        runs = groupby(stacked, lambda view: view.shape)
        return [torch.stack(list(run)).to(images.device) for _, run in runs]
