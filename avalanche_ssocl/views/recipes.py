"""Each method's augmentation settings."""

from dataclasses import dataclass, replace

from avalanche_ssocl.views.framing import SMALL_IMAGE


@dataclass(frozen=True)
class Recipe:
    """Random resized crop, flip, colour jitter, greyscale, blur and solarisation, in that order.

    Attributes:
        count: Views made of each image.
        size: Their side in pixels.
        area: Range of the crop's share of the image.
        aspect: Range of the crop's aspect ratio.
        bicubic: Resize bicubically rather than bilinearly.
        jitter: Strengths for brightness, contrast, saturation and hue, applied in random order.
    """

    count: int
    size: int
    area: tuple[float, float] = (0.2, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)
    bicubic: bool = False
    flip_p: float = 0.5
    jitter: tuple[float, float, float, float] = (0.4, 0.4, 0.4, 0.1)
    jitter_p: float = 0.8
    grey_p: float = 0.2
    blur_p: float = 0.0
    solarise_p: float = 0.0


BLUR_SIGMA = (0.1, 2.0)
PATCHES = 20
"""Imai et al.'s N."""


def patches(size: int, count: int = PATCHES) -> list[Recipe]:
    """MCC and EMP-SSL: quarter-area patches, enlarged to the image's size."""
    recipe = Recipe(
        count, size, area=(0.25, 0.25), jitter=(0.4, 0.4, 0.4, 0.2), blur_p=0.1, solarise_p=0.1
    )
    if size <= SMALL_IMAGE:
        return [replace(recipe, aspect=(1.0, 1.0))]
    return [replace(recipe, bicubic=True)]


def moco(size: int) -> list[Recipe]:
    """MoCo-v2."""
    return [Recipe(2, size, blur_p=0.5)]


def barlow_twins(size: int) -> list[Recipe]:
    """Barlow Twins: the two views differ in blur and solarisation."""
    first = Recipe(1, size, area=(0.08, 1.0), bicubic=True, jitter=(0.4, 0.4, 0.2, 0.1), blur_p=1.0)
    return [first, replace(first, blur_p=0.1, solarise_p=0.2)]


def swav(size: int) -> list[Recipe]:
    """SwAV: two large and six small crops."""
    large = Recipe(2, size, area=(0.14, 1.0), jitter=(0.8, 0.8, 0.8, 0.2), blur_p=0.5)
    return [large, replace(large, count=6, size=round(size * 96 / 224), area=(0.05, 0.14))]


def supervised(size: int) -> list[Recipe]:
    """Crop and flip."""
    return [Recipe(1, size, area=(0.08, 1.0), jitter_p=0.0, grey_p=0.0)]


def for_small_images(recipe: Recipe) -> Recipe:
    """Drop the blur and the smallest crops, which leave too little of a 32 px image."""
    low, high = recipe.area
    return replace(recipe, blur_p=0.0, area=(max(low, 0.2), max(high, 0.4)))
