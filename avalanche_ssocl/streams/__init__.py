"""Image sources, stream orders and online scenarios."""

from avalanche_ssocl.streams.adapters import avalanche_dataset
from avalanche_ssocl.streams.catalogue import DATASETS, load_data
from avalanche_ssocl.streams.data import ImageData
from avalanche_ssocl.streams.images import Batch, ImageSet
from avalanche_ssocl.streams.live import live_stream
from avalanche_ssocl.streams.orders import ORDERS
from avalanche_ssocl.streams.plot import plot_class_mix
from avalanche_ssocl.streams.scenario import OnlineBenchmark, online_benchmark
from avalanche_ssocl.streams.synthetic import synthetic_data
from avalanche_ssocl.streams.video import video_frames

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
