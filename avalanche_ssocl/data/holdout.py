"""Choosing test images that are not near copies of training images."""

from collections.abc import Callable

import numpy as np

Quotas = Callable[[np.ndarray], np.ndarray]
"""From the size of each class, to how many of its images should be held out."""


def a_fifth(sizes: np.ndarray) -> np.ndarray:
    """A fifth of each class, whatever happens to the others."""
    return np.round(sizes / 5).astype(int)


def in_all(count: int) -> Quotas:
    """``count`` images, shared among the classes by their sizes."""
    return lambda sizes: np.diff(sizes.cumsum() * count // sizes.sum(), prepend=0)


def _last_clips(lengths: list[int], quota: int) -> list[int]:
    """Clips from the end, with about ``quota`` frames in all. At least one clip is left.

    >>> _last_clips([30, 30, 30, 30, 30], 50), _last_clips([10, 90], 20)
    ([4, 3], [0])
    """
    if quota == 0 or len(lengths) < 2:
        return []
    chosen: list[int] = []
    held = 0
    for clip in reversed(range(len(lengths))):
        if held + lengths[clip] / 2 <= quota and len(chosen) + 1 < len(lengths):
            chosen.append(clip)
            held += lengths[clip]
        elif 2 * held >= quota:
            break
    return chosen or [min(reversed(range(len(lengths))), key=lengths.__getitem__)]


def _held_clips(labels: np.ndarray, clips: np.ndarray, quotas: Quotas) -> np.ndarray:
    if len(np.unique(clips)) == 1:
        clips = np.arange(len(clips))
    if len(np.unique(clips * (labels.max() + 1) + labels)) > len(np.unique(clips)):
        labels = np.zeros_like(labels)  # Clips span classes, so the classes cannot be cut apart.
    held = np.zeros(len(labels), dtype=bool)
    sizes = np.unique(labels, return_counts=True)[1]
    classes = np.split(labels.argsort(kind="stable"), sizes.cumsum()[:-1])
    for members, quota in zip(classes, quotas(sizes), strict=True):
        _, clip, lengths = np.unique(clips[members], return_inverse=True, return_counts=True)
        if len(lengths) == 1:  # A class with one clip gives up its last frames.
            clip, lengths = np.arange(len(members)), np.ones_like(members)
        held[members] = np.isin(clip, _last_clips(lengths.tolist(), quota))
    return held


def held_out(labels: np.ndarray, clips: np.ndarray, keys: np.ndarray, quotas: Quotas) -> np.ndarray:
    """A mask of the test images: each class's last clips, or its last images if it has no clips.

    Neighbours in a folder are often neighbours in time, so a random sample would test on near
    copies of training images. Taking the end also means that a new file barely moves the cut.

    Args:
        labels: Each image's class, in file order.
        clips: Each image's clip, numbered in order. A still image is a clip of its own.
        keys: A hash of each image. Copies go wherever the first of them does.
        quotas: How many to hold out.
    """
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    originals = np.sort(first)
    held = np.zeros(len(labels), dtype=bool)
    held[originals] = _held_clips(labels[originals], clips[originals], quotas)
    return held[first[copy_of]]
