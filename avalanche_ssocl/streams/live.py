"""Streams of unknown length and without labels: any iterable of images, and video files."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks.scenarios import CLStream

from avalanche_ssocl.runtime.checks import at_least, import_extra
from avalanche_ssocl.streams.adapters import raw_batch
from avalanche_ssocl.streams.images import UNLABELLED, ArraySource, ImageSet
from avalanche_ssocl.streams.scenario import StreamBatch
from avalanche_ssocl.views.pixels import image_tensor
from avalanche_ssocl.views.recipes import SMALL_IMAGE


class LiveStream(CLStream):
    """Batches of an iterable. Unlike Avalanche's generator streams, it keeps none of them."""

    def __init__(
        self, images: Iterable[Any], batch_size: int, size: int | None, first: int
    ) -> None:
        super().__init__("train", ())
        self.images, self.batch_size, self.size, self.first = images, batch_size, size, first

    def _fitted(self) -> Iterator[torch.Tensor]:
        for item in self.images:
            image = image_tensor(item[0] if isinstance(item, list | tuple) else item)
            self.size = self.size or min(SMALL_IMAGE, *image.shape[1:])
            yield raw_batch([image], self.size)

    def __iter__(self) -> Iterator[StreamBatch]:
        fitted = self._fitted()
        for index in count(self.first):
            if not (images := list(islice(fitted, self.batch_size))):
                return
            source = ArraySource(torch.cat(images), torch.full((len(images),), UNLABELLED))
            yield StreamBatch(ImageSet(source), self, index, None)


def live_stream(
    images: Iterable[Any], batch_size: int = 100, image_size: int | None = None, first: int = 0
) -> LiveStream:
    """Stream PIL images, arrays or tensors as they come. Each is copied and scaled on arrival.

    Args:
        images: Any iterable, even an endless one.
        batch_size: Images in each experience.
        image_size: By default the first image's short side, up to 64 px.
        first: The number of the first experience, when carrying on an earlier stream.
    """
    at_least(1, batch_size=batch_size, image_size=image_size)
    return LiveStream(images, batch_size, image_size, first)


def video_frames(path: str | Path, stride: int = 1, skip: int = 0) -> Iterator[np.ndarray]:
    """Every ``stride``-th frame of a video file, upright, after skipping ``skip`` of those."""
    at_least(1, frame_stride=stride)
    av = import_extra("av", "video")
    try:
        with Path(path).open("rb") as file, av.open(file) as container:
            if not container.streams.video:
                raise ValueError(f"{path} has no video track")
            container.streams.video[0].thread_type = "AUTO"
            for frame in islice(container.decode(video=0), skip * stride, None, stride):
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    except av.FFmpegError as error:
        raise ValueError(f"cannot read the video {path}: {error.strerror}") from error
