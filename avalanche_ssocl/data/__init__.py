"""From any source of images to one table, and from that to decoded batches. No Avalanche."""

from avalanche_ssocl.data.catalogue import DATASETS, load_data
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.images import Batch, ImageSet

__all__ = ["DATASETS", "Batch", "ImageData", "ImageSet", "load_data"]
