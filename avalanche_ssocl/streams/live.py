"""Streams of unknown length and without labels, from any iterable of images."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from avalanche.benchmarks.scenarios import CLStream
from torch import Tensor

from avalanche_ssocl.data.adapters import DatasetSource
from avalanche_ssocl.data.images import ImageSet
from avalanche_ssocl.data.items import as_item
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most
from avalanche_ssocl.streams.scenario import StreamBatch
from avalanche_ssocl.views.depth import WhiteLevel
from avalanche_ssocl.views.framing import SMALL_IMAGE, Framing, as_framing, fit, resize
from avalanche_ssocl.views.pixels import deep_pixels, image_tensor, to_uint8

_KEPT_SIDE = 256
"""The short side that a large frame is kept at, until the learner says how it wants it."""


class LiveStream(CLStream):
    """Batches of an iterable. Unlike Avalanche's generator streams, it keeps none of them."""

    def __init__(
        self,
        images: Iterable[Any],
        batch_size: int,
        size: int | None,
        first: int,
        framing: Framing | None,
    ) -> None:
        super().__init__("train", ())
        self.images, self.batch_size, self.first = images, batch_size, first
        self.size, self.framing = size, framing
        self.usual_size: int | None = None
        self._white = WhiteLevel()

    def _kept(self, image: Any) -> Tensor:
        """A small ``(3, H, W)`` uint8 copy, since a camera may write over its array."""
        if (deep := deep_pixels(image)) is not None:
            self._white.observe(deep)
        frame = to_uint8(image_tensor(image, self._white)[None].cpu())
        height, width = frame.shape[2:]
        self.usual_size = self.usual_size or min(SMALL_IMAGE, height, width)
        scale = max(_KEPT_SIDE, self.size or 0) / min(height, width)
        if self.size and self.framing:
            frame = fit(frame, self.size, self.framing)
        elif scale < 1:
            frame = resize(frame, (round(height * scale), round(width * scale)))
        return frame[0].clone()

    def __iter__(self) -> Iterator[StreamBatch]:
        frames = (self._kept(as_item(item).x) for item in self.images)
        for index in count(self.first):
            if not (batch := list(islice(frames, self.batch_size))):
                return
            source = DatasetSource(batch, size=self.size, framing=self.framing)
            source.usual_size, source.numbered = self.usual_size, True
            yield StreamBatch(ImageSet(source), self, index, None)


def live_stream(
    images: Iterable[Any],
    batch_size: int = 100,
    image_size: int | None = None,
    first: int = 0,
    framing: Framing | str | None = None,
) -> LiveStream:
    """Stream PIL images, arrays or tensors as they come. Each is copied on arrival.

    Args:
        images: Any iterable, even an endless one.
        batch_size: Images in each experience.
        image_size: By default the encoder's, or else the first image's short side, up to 64 px.
        first: The number of the first experience, when carrying on an earlier stream.
        framing: ``"whole"`` or ``"centre"``. By default the encoder's, or else the whole frame.
    """
    at_least(1, batch_size=batch_size, image_size=image_size)
    at_most(LIMITS["image_size"], image_size=image_size)
    return LiveStream(images, batch_size, image_size, first, as_framing(framing))
