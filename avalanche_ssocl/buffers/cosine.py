"""The cosine-diversity buffer (Imai et al. 2024; Purushwalkam et al. 2022)."""

import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.buffers.base import Buffer, Embed
from avalanche_ssocl.runtime.checks import at_least, at_most
from avalanche_ssocl.runtime.device import send
from avalanche_ssocl.runtime.tensors import unit

MOMENTUM = 0.5
"""Imai et al.'s alpha."""
_BLOCK_VALUES = 2**25
"""The most cosines held at once (128 MiB), so that memory does not grow with the square."""
_PANEL_ROWS = 128
"""Few enough rows to skip most cosines to earlier ones, and enough for a fast matrix product."""


def _cosines_to_later(features: Tensor, rows: int) -> np.ndarray:
    """The first ``rows`` rows of ``features @ features.T``, right only from the diagonal on."""
    wanted = features[:rows]
    cosines = features.new_zeros(len(wanted), len(features))
    for top in range(0, len(wanted), _PANEL_ROWS):
        panel = slice(top, top + _PANEL_ROWS)
        cosines[panel, top:] = wanted[panel] @ features[top:].T
    return cosines.cpu().numpy()


def most_redundant(features: Tensor, count: int) -> Tensor:
    """Remove, ``count`` times, the row most like a remaining one, and return those rows.

    Rows are unit vectors, oldest first, and the older of the closest pair goes. So a row's score
    is its highest cosine to a *later* row. Scores only fall as rows leave, and a stale one needs
    refreshing only when it comes out on top.

    >>> most_redundant(unit(torch.tensor([[0.0, 1], [1, 0], [1, 0.1]])), 1)
    tensor([1])
    """
    size = len(features)
    block_rows = max(1, _BLOCK_VALUES // size)
    scores = np.full(size, -np.inf)
    partners = np.full(size, -1)
    for start in range(0, size, block_rows):
        block = _cosines_to_later(features[start:], block_rows)
        for offset in range(min(block_rows, size - 1 - start)):
            later = block[offset, offset + 1 :]
            best = later.argmax()
            partners[start + offset] = start + offset + 1 + best
            scores[start + offset] = later[best]

    def cosines_after(row: int) -> np.ndarray:
        if size <= block_rows:
            return block[row, row + 1 :]
        return (features[row + 1 :] @ features[row]).cpu().numpy()

    penalty = np.zeros(size, dtype=block.dtype)
    removed: list[int] = []
    while len(removed) < count:
        row = int(scores.argmax())
        if penalty[partners[row]]:
            later = cosines_after(row) + penalty[row + 1 :]
            partners[row], scores[row] = row + 1 + later.argmax(), later.max()
        else:
            removed.append(row)
            scores[row] = penalty[row] = -np.inf
    return torch.tensor(removed, dtype=torch.long)


class CosineBuffer(Buffer):
    """Removes the items whose moving-average features are closest to another's.

    Items that no training pass has drawn yet have no feature and are protected. When fewer than
    twice the excess have one, the authors drop the oldest, which makes a FIFO at K = 1. We embed
    the rest instead.

    Args:
        capacity: Items kept.
        momentum: The old feature's weight in the moving average (the paper's alpha).
    """

    uses_features = True

    def __init__(self, capacity: int, momentum: float = MOMENTUM) -> None:
        super().__init__(capacity)
        at_least(0, momentum=momentum)
        at_most(1, momentum=momentum)
        self.momentum = momentum

    def annotate(self, count: int) -> dict[str, Tensor]:
        columns = {"has_feature": torch.zeros(count, dtype=torch.bool)}
        if (stored := self._columns.get("feature")) is not None:
            columns["feature"] = stored.new_zeros(count, stored.shape[1])
        return columns

    def record(self, positions: Tensor, features: Tensor) -> None:
        features = unit(features.detach()).float()
        if "feature" not in self._columns:
            self._columns["feature"] = features.new_zeros(len(self._columns["id"]), len(features.T))
        self._columns["feature"] = self._columns["feature"].to(features.device)
        stored = self.column("feature")
        # A first feature meets a zero row, so it is stored as it is.
        rows = send(positions, stored.device)
        stored[rows] = unit(features.lerp(stored[rows], self.momentum))
        self.column("has_feature")[positions] = True

    def victims(self, count: int, embed: Embed) -> Tensor:
        has_feature = self.column("has_feature")
        if has_feature.sum() < 2 * count and not has_feature.all():
            missing = (~has_feature).nonzero()[:, 0]
            self.record(missing, embed(self[missing][0]))
        candidates = has_feature.nonzero()[:, 0]
        candidates = candidates[self.ids[candidates].argsort()]
        features = self.column("feature")
        return candidates[most_redundant(features[send(candidates, features.device)], count)]
