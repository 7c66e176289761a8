"""The order in which images arrive. Every order shows an image at most once."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from avalanche_ssocl.data.dataset import ImageData
from avalanche_ssocl.runtime.checks import one_of
from avalanche_ssocl.runtime.choices import ORDERS


def class_order(count: int, seed: int | None) -> list[int]:
    """Classes or groups in label order, or shuffled by ``seed``."""
    order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    return [int(number) for number in order]


def _blur(segments: list[np.ndarray], rng: np.random.Generator) -> None:
    """Swap images across each boundary, less often the further they lie from it."""
    for before, after in pairwise(segments):
        reach = min(len(before), len(after)) // 4
        swapped = np.flatnonzero(rng.random(reach) < 0.5 - 0.45 * np.arange(reach) / max(reach, 1))
        before[-1 - swapped], after[swapped] = after[swapped], before[-1 - swapped]


def stream_order(
    data: ImageData, order: str, seed: int, groups_in_turn: Sequence[int]
) -> np.ndarray:
    """Positions in ``data.train``, in order of arrival."""
    one_of("order", order, ORDERS)
    rng = np.random.default_rng(seed)
    labels = data.train.labels.numpy()
    if not data.classes:
        if order not in ("iid", "seq", "temporal"):
            data.require_labels(f"order {order}")
        return rng.permutation(len(labels)) if order == "iid" else np.arange(len(labels))

    if data.clips is not None and not data.shuffle_frames and order != "iid":
        clips = data.clips[data.train.rows].numpy()
        turn = np.arange(clips.max() + 1)
        within = (turn if order == "temporal" else rng.permutation(turn))[clips].argsort(
            kind="stable"
        )
    else:
        within = np.arange(len(labels)) if order == "temporal" else rng.permutation(len(labels))
    groups = (labels if data.groups is None else np.array(data.groups)[labels])[within]
    sizes = np.bincount(groups, minlength=data.n_groups)
    by_group = np.split(within[groups.argsort(kind="stable")], sizes.cumsum()[:-1])
    by_group = [members[: data.group_size] for members in by_group]

    if order == "seq-im":
        halved = data.halved or rng.permutation(len(sizes))[: len(sizes) // 2].tolist()
        for group in set(halved) & set(range(len(sizes))):
            by_group[group] = by_group[group][: (len(by_group[group]) + 1) // 2]
    segments = [by_group[group] for group in groups_in_turn if len(by_group[group])]
    if order == "seq-bl":
        _blur(segments, rng)
    if order == "seq-cc":
        pairs = range(0, len(segments), 2)
        segments = [rng.permutation(np.concatenate(segments[i : i + 2])) for i in pairs]
    stream = np.concatenate(segments or [within[:0]])
    return rng.permutation(stream) if order == "iid" else stream
