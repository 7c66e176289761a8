"""K updates for every stream batch, drawn from a buffer."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from avalanche_ssocl.buffers.base import Buffer, Embed
from avalanche_ssocl.runtime.checks import LIMITS, at_least, at_most, one_of
from avalanche_ssocl.runtime.choices import MODES

_WAITING_TURNS = 2
"""The images that wait could fill so many updates, so that an update has some to choose from."""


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
        per_images: Make K updates for every so many images, however they are batched. Small
            batches then wait in the buffer for the next update. Zero makes K for every batch.
        in_pairs: Draw each image together with the stored one that arrived before or after it.

    Attributes:
        n_stream: How many stream images the current minibatches start with.
        drawn: The buffer positions of the current minibatch.
        batches: Stream batches so far.
        waiting: How many images at the end of the buffer wait for an update.
    """

    def __init__(
        self,
        store: Buffer,
        rehearsals: float,
        replay_size: int | None,
        mode: str,
        fresh: int | None,
        per_images: int = 0,
        in_pairs: bool = False,
    ) -> None:
        at_least(0.01, rehearsals=rehearsals)
        at_most(LIMITS["rehearsals"], rehearsals=rehearsals)
        self.mode = one_of("mode", mode, MODES)
        at_least(1 if mode == "buffer-only" else 0, replay_size=replay_size)
        at_least(1, fresh=fresh)
        at_least(0, per_images=per_images)
        if mode == "buffer-only" and not store.capacity:
            raise ValueError("without a buffer, the mode must be 'stream+replay'")
        self.store = store
        self.rehearsals = rehearsals
        self.replay_size = replay_size
        self.fresh = fresh
        self.per_images = per_images
        self.in_pairs = in_pairs
        self.waiting = 0
        self.n_stream = 0
        self.batches = 0
        self.drawn = torch.empty(0, dtype=torch.long)

    def updates_for(self, batches: int, images: int = 0) -> int:
        """How many updates the next so many stream batches get, with so many images in all."""
        done, coming = float(self.batches), float(batches)
        if self.per_images:
            done, coming = self.store.seen / self.per_images, images / self.per_images
        # Rounded, so that 0.1 * 30 does not count as more than 3.
        before = round(done * self.rehearsals, 6)
        after = round((done + coming) * self.rehearsals, 6)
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
        store, updates = self.store, self.updates_for(1, len(batch[0]))
        if not updates and self._wait(batch, embed):
            self.batches += 1
            return
        count = self.waiting + len(batch[0])
        drawable = len(store) - self.waiting
        self.waiting = 0
        store.add(batch)
        if self.mode == "buffer-only":
            store.evict(embed)
            drawable = len(store)
            self.n_stream = 0
        else:
            self.n_stream = min(self.fresh or count, count)
        arrivals = torch.randperm(count) if 0 < self.n_stream < count else torch.arange(count)
        for turn in range(updates):
            self.drawn = self._shuffled(drawable)[: self.replayed(stream_batch)]
            if self.n_stream:
                due = torch.arange(turn * self.n_stream, (turn + 1) * self.n_stream) % count
                self.drawn = torch.cat([drawable + arrivals[due], self.drawn])
            yield store[self.drawn]
        store.evict(embed)
        self.batches += 1

    def _wait(self, batch: Sequence[Tensor], embed: Embed) -> bool:
        """Keep ``batch`` whole within the buffer's capacity, if an update will soon want it."""
        if not (self.per_images and self.fresh and self.mode == "stream+replay"):
            return False
        room = min(_WAITING_TURNS * self.fresh, self.store.capacity // 2)
        if not self.updates_for(1, room - self.waiting):
            return False
        if not self.waiting:
            self.store.evict(embed, spare=room)
        self.store.add(batch)
        self.waiting += len(batch[0])
        return True

    def _shuffled(self, count: int) -> Tensor:
        """The buffer's first ``count`` positions, in the order in which they are drawn."""
        if not self.in_pairs:
            return torch.randperm(count)
        shift = int(torch.randint(2, ()))  # It decides whether the earlier or the later is taken.
        by_arrival = self.store.ids[:count].argsort().roll(shift)
        turn_of_pair = torch.randperm((count + 1) // 2).repeat_interleave(2)[:count]
        return by_arrival[turn_of_pair.argsort(stable=True)]

    def record(self, features: Tensor) -> None:
        """Give the buffer the features of the current minibatch, which are the first rows."""
        self.store.record(self.drawn, features[: len(self.drawn)])
