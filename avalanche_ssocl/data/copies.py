"""Finding identical files, in datasets that may be too large to read through at the start."""

import os
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.data.files import FileSource
from avalanche_ssocl.data.images import ImageSet

_MOST_SUSPECTS = 50_000
_COPY_MARK = re.compile(r"^copy of |[ _-]*copy( \d+)?| ?\(\d+\)")
"""What Windows, macOS and browsers add to the name of a copy."""


def _repeated(values: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[which] > 1


def _suspects(sources: list[FileSource], parts: Sequence[ImageSet]) -> np.ndarray:
    """A mask of the files that are worth hashing, through all of the parts."""
    pairs = list(zip(sources, parts, strict=True))
    if all(source.is_small(part.rows) for source, part in pairs):
        return np.ones(sum(map(len, parts)), dtype=bool)
    sizes = torch.cat([source.sizes(part.rows) for source, part in pairs]).numpy()
    labels = torch.cat([part.labels for part in parts]).numpy()
    kinds = sizes * (labels.max() + 1) + labels
    if (suspects := _repeated(kinds)).sum() <= _MOST_SUSPECTS:
        return suspects
    paths = (source.paths[row] for source, part in pairs for row in part.rows.tolist())
    names = (path.rpartition(os.sep)[2].lower() for path in paths)
    plain = (_COPY_MARK.sub("", name) if "(" in name or "copy" in name else name for name in names)
    return _repeated(np.array(list(map(hash, zip(kinds.tolist(), plain, strict=True)))))


def copy_keys(*parts: ImageSet) -> list[Tensor]:
    """For each image of each part, a number that only its identical copies share.

    In a dataset that is too large to hash, a copy must also be of the same class. If many files of
    a class have one size, it must also have the same name, but for a mark such as "copy" or "(1)".
    Images that are not files are all taken to differ.
    """
    lengths = [len(part) for part in parts]
    keys = list(torch.arange(sum(lengths)).split(lengths))
    sources = [part.source for part in parts if isinstance(part.source, FileSource)]
    if len(sources) == len(parts):
        suspects = torch.from_numpy(_suspects(sources, parts)).split(lengths)
        for numbers, part, mask in zip(keys, parts, suspects, strict=True):
            numbers[mask] = part[mask].keys()
    return keys
