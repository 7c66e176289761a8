"""From a uint8 batch to augmented views."""

from avalanche_ssocl.views.base import Views
from avalanche_ssocl.views.batched import BatchedViews
from avalanche_ssocl.views.per_image import PerImageViews, lightly_transform
from avalanche_ssocl.views.recipes import Recipe

__all__ = ["BatchedViews", "PerImageViews", "Recipe", "Views", "lightly_transform"]
