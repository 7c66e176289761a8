"""The k-NN probe, which holds every label of a self-supervised run."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.buffers import Buffer, ReservoirBuffer
from avalanche_ssocl.data.adapters import image_sets
from avalanche_ssocl.data.classes import ClassNumbers, check_test_classes, training_names
from avalanche_ssocl.data.dataset import balanced_places
from avalanche_ssocl.data.embedding import embed_all
from avalanche_ssocl.data.images import UNLABELLED, ArraySource, ImageSet
from avalanche_ssocl.heads.knn import TEMPERATURE, K, knn_scores, nearest
from avalanche_ssocl.heads.tasks import (
    MOST_CLASSES,
    class_keys,
    in_task,
    label_of,
    share_labels,
)
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime import distributed
from avalanche_ssocl.runtime.checks import at_least
from avalanche_ssocl.runtime.device import send

SAMPLE_IMAGES = 10_000
SAMPLE_BYTES = 2**28


class KNNProbe:
    """Scores features by a weighted vote of their ``k`` nearest neighbours in a labelled bank.

    Args:
        bank: A labelled dataset or stream. Without one, `observe` keeps a uniform sample of the
            labelled images seen: at most 10,000, or 256 MiB.
        temperature: A neighbour's weight is ``exp(cosine / temperature)``.

    Attributes:
        buffer_labels: The label of each image in the learner's buffer, oldest first.
    """

    def __init__(self, bank: Any = None, k: int = K, temperature: float = TEMPERATURE) -> None:
        at_least(1, knn_k=k)
        at_least(1e-6, knn_temperature=temperature)
        self.bank = bank
        self._vote = partial(knn_scores, k=k, temperature=temperature)
        self.sample = ReservoirBuffer(SAMPLE_IMAGES)
        self.buffer_labels = self._buffer_ids = torch.empty(0, dtype=torch.long)
        self._features = self._keys = self._rows = torch.empty(0)
        self._by_task = False
        self._width = 0
        self._samples: dict[int, tuple[Tensor, Tensor]] = {}
        """The features and keys of each smaller bank that has been asked for."""
        self._identity: object = None

    @property
    def size(self) -> int:
        """Images in the bank at the last evaluation."""
        return len(self._keys)

    def observe(
        self, images: Tensor, labels: Tensor, tasks: Tensor, buffer: Buffer, offered: Tensor
    ) -> None:
        """Take note of a stream batch. ``offered`` marks what ``buffer`` has just been given."""
        arrived = torch.arange(buffer.seen - int(offered.sum()), buffer.seen)
        ids = torch.cat([self._buffer_ids, arrived])
        known = torch.cat([self.buffer_labels, labels[offered]])
        self._buffer_ids = torch.from_numpy(np.sort(buffer.ids.numpy()))
        kept = torch.from_numpy(ids.numpy().searchsorted(self._buffer_ids.numpy()))
        # An interrupted batch may have reached the buffer without its labels reaching us.
        self.buffer_labels = torch.where(ids[kept] == self._buffer_ids, known[kept], UNLABELLED)
        # Training needs no labels, so those that `class_keys` refuses are left to evaluation.
        labelled = (labels >= 0) & (labels < MOST_CLASSES)
        if self.bank is None and labelled.any():
            self.sample.capacity = max(1, min(SAMPLE_IMAGES, SAMPLE_BYTES // images[0].nbytes))
            images = images.cpu() if labelled.all() else images.cpu()[labelled]
            self.sample.add([images, class_keys(labels[labelled], tasks[labelled])])
            self.sample.evict()

    @staticmethod
    def _in_test_numbers(
        data: Any, labels: Tensor, tested: list[str], classes: ClassNumbers
    ) -> Tensor:
        """Labels of ``data`` in the test set's numbers. Without names, they share a numbering."""
        if not tested:
            return labels
        known = image_sets(data)[0].source.classes
        if not known:
            return classes.translate(ClassNumbers(tested).from_values(labels), tested)
        check_test_classes(known, training_names(known, tested).values())
        return classes.translate(labels, known)

    def refresh(
        self,
        embed: Embedder,
        batch_size: int = 256,
        test_stream: Any = None,
        classes: ClassNumbers | None = None,
    ) -> None:
        """Embed the bank, unless neither it nor the weights have changed.

        Args:
            embed: The network.
            batch_size: Images embedded at once.
            test_stream: What will be scored. The bank's classes are matched to its own by name.
            classes: The numbers that the test labels will come in. By default their own.
        """
        first = None if test_stream is None else next(iter(test_stream))
        tested = [] if first is None else image_sets(first)[0].source.classes
        classes = classes or ClassNumbers()
        identity = embed.identity(), self.sample.seen, id(self.bank), tested, classes.meet(tested)
        if all(distributed.collect(identity == self._identity)):
            return
        if self.bank is None and not len(self.sample):
            warnings.warn(
                "k-NN has no labelled image to vote with, so its accuracy is only chance:"
                " pass knn_bank=",
                stacklevel=2,
            )
            return
        bank = ImageSet(ArraySource(*self.sample[:])) if self.bank is None else self.bank  # type: ignore[arg-type]
        self._forget_features()  # First, so that the old and the new are not held together.
        features, labels, tasks, self._rows = embed_all(embed, bank, batch_size)
        if labels.min() < 0:
            raise ValueError("knn_bank needs a whole-number label of 0 or more for every image")
        if self.bank is None:
            keys = labels  # The sample holds keys.
        else:
            keys = class_keys(self._in_test_numbers(self.bank, labels, tested, classes), tasks)
        self._keys = send(keys, features.device)
        self._by_task = share_labels(keys)
        self._width = int(label_of(keys).max()) + 1
        self._fit(features, embed, batch_size, tested, classes)
        self._features = F.normalize(features, out=features)
        self._identity = identity

    def _forget_features(self) -> None:
        self._features = self._keys = torch.empty(0)
        self._samples = {}
        self._identity = None

    def _fit(
        self,
        features: Tensor,
        embed: Embedder,
        batch_size: int,
        tested: list[str],
        classes: ClassNumbers,
    ) -> None:
        """Learn from the bank's new features. A vote has nothing to learn."""

    def _voters(self, limit: int | None) -> tuple[Tensor, Tensor]:
        if limit is None:
            return self._features, self._keys
        if limit not in self._samples:
            places = balanced_places(self._keys.cpu(), limit)
            self._samples[limit] = self._features[places], self._keys[places]
        return self._samples[limit]

    def scores(
        self,
        features: Tensor,
        n_classes: int = 0,
        limit: int | None = None,
        tasks: Tensor | None = None,
    ) -> Tensor:
        """The logarithm of each class's share of the vote, at least ``n_classes`` wide.

        With a ``limit``, only a fixed sample of that many bank images votes. If tasks share label
        numbers, only the images of each query's own task do.
        """
        if not self.size:
            return features.new_zeros(len(features), max(n_classes, 2)).log_softmax(dim=1)
        width = max(n_classes, self._width)
        bank, keys = self._voters(limit)
        if tasks is None or not self._by_task:
            return self._vote(features, bank, label_of(keys), width).log()
        shares = features.new_zeros(len(features), width)
        for task in tasks.unique().tolist():
            asking, own = tasks == task, in_task(keys, task)
            shares[asking] = self._vote(features[asking], bank[own], label_of(keys[own]), width)
        return shares.log()

    def neighbours(self, features: Tensor, count: int) -> Tensor:
        """The source rows of each feature's nearest bank images."""
        return self._rows[nearest(features, self._features, count)[1].cpu()]

    def __getstate__(self) -> dict[str, Any]:
        """Leave the bank's features out of Avalanche's checkpoints."""
        empty = torch.empty(0)
        return vars(self) | {"_features": empty, "_keys": empty, "_samples": {}, "_identity": None}

    def state_dict(self) -> dict[str, Any]:
        """The sample and the buffer's labels. A bank that was passed in is not included."""
        return {
            "sample": self.sample.state_dict(),
            "buffer_ids": self._buffer_ids,
            "buffer_labels": self.buffer_labels,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        self.sample.load_state_dict(state["sample"])
        self._buffer_ids, self.buffer_labels = state["buffer_ids"], state["buffer_labels"]
        self._identity = None
