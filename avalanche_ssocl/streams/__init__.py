"""Online scenarios for Avalanche, from datasets, folders, cameras and video."""

from avalanche_ssocl.data.catalogue import DATASETS, load_data
from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.data.images import Batch, ImageSet
from avalanche_ssocl.data.synthetic import synthetic_data
from avalanche_ssocl.data.video import video_frames
from avalanche_ssocl.runtime.choices import ORDERS
from avalanche_ssocl.streams.datasets import avalanche_dataset
from avalanche_ssocl.streams.live import live_stream
from avalanche_ssocl.streams.plot import plot_class_mix
from avalanche_ssocl.streams.scenario import OnlineBenchmark, online_benchmark

__all__ = [
    "DATASETS",
    "ORDERS",
    "Batch",
    "ImageData",
    "ImageSet",
    "OnlineBenchmark",
    "avalanche_dataset",
    "live_stream",
    "load_data",
    "online_benchmark",
    "plot_class_mix",
    "synthetic_data",
    "video_frames",
]
