"""K updates for every stream batch, drawn from a buffer."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from avalanche_ssocl.buffers.base import Buffer, Embed
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most, one_of
from avalanche_ssocl.runtime.choices import MODES


class Rehearser:
    """Turns each stream batch into ``rehearsals`` minibatches.

    Args:
        store: The buffer.
        rehearsals: K, the updates for each stream batch. A fraction is spread evenly: at 0.5,
            every other batch is only stored.
        replay_size: Images drawn from the buffer for an update. By default a stream batch's.
        mode: ``"buffer-only"`` stores the batch, evicts, then draws from the whole buffer.
            ``"stream+replay"`` joins the batch to a draw of older items, and evicts afterwards.
        fresh: In ``"stream+replay"``, the stream images in an update. They take turns. By default
            all of them, every time.

    Attributes:
        n_stream: How many stream images the current minibatches start with.
        drawn: The buffer positions of the current minibatch.
        batches: Stream batches so far.
    """

    def __init__(
        self,
        store: Buffer,
        rehearsals: float,
        replay_size: int | None,
        mode: str,
        fresh: int | None,
    ) -> None:
        at_least(0.01, rehearsals=rehearsals)
        at_most(LIMITS["rehearsals"], rehearsals=rehearsals)
        self.mode = one_of("mode", mode, MODES)
        at_least(1 if mode == "buffer-only" else 0, replay_size=replay_size)
        at_least(1, fresh=fresh)
        if mode == "buffer-only" and not store.capacity:
            raise ValueError("without a buffer, the mode must be 'stream+replay'")
        self.store = store
        self.rehearsals = rehearsals
        self.replay_size = replay_size
        self.fresh = fresh
        self.n_stream = 0
        self.batches = 0
        self.drawn = torch.empty(0, dtype=torch.long)

    def updates_for(self, batches: int) -> int:
        """How many updates the next so many stream batches get."""
        # Rounded, so that 0.1 * 30 does not count as more than 3.
        before = round(self.batches * self.rehearsals, 6)
        after = round((self.batches + batches) * self.rehearsals, 6)
        return math.ceil(after) - math.ceil(before)

    def replayed(self, stream_batch: int) -> int:
        """How many images an update asks of the buffer."""
        return stream_batch if self.replay_size is None else self.replay_size

    def update_sizes(self, stream_batch: int) -> tuple[int, int]:
        """The most new images, and the most replayed ones, that one update can hold."""
        new = 0 if self.mode == "buffer-only" else self.fresh or stream_batch
        return new, min(self.replayed(stream_batch), self.store.capacity)

    def rehearse(
        self, batch: Sequence[Tensor], stream_batch: int, embed: Embed
    ) -> Iterator[list[Tensor]]:
        """Store ``batch``, yield its minibatches, and evict. ``stream_batch`` is its usual size."""
        store = self.store
        count, drawable = len(batch[0]), len(store)
        store.add(batch)
        if self.mode == "buffer-only":
            store.evict(embed)
            drawable = len(store)
            self.n_stream = 0
        else:
            self.n_stream = min(self.fresh or count, count)
        arrivals = torch.randperm(count) if 0 < self.n_stream < count else torch.arange(count)
        for turn in range(self.updates_for(1)):
            self.drawn = torch.randperm(drawable)[: self.replayed(stream_batch)]
            if self.n_stream:
                due = torch.arange(turn * self.n_stream, (turn + 1) * self.n_stream) % count
                self.drawn = torch.cat([drawable + arrivals[due], self.drawn])
            yield store[self.drawn]
        store.evict(embed)
        self.batches += 1

    def record(self, features: Tensor) -> None:
        """Give the buffer the features of the current minibatch, which are the first rows."""
        self.store.record(self.drawn, features[: len(self.drawn)])
