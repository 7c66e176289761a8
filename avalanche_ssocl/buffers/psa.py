"""SCALE's memory: part and select (Yu et al. 2023)."""

import heapq

import numpy as np
import torch
from torch import Tensor

from avalanche_ssocl.buffers.base import Buffer, Embed


def part_and_select(features: Tensor, count: int) -> Tensor:
    """Choose ``count`` evenly spread rows.

    The bounding box with the longest side is halved there until there are ``count`` boxes, and
    each box gives the point nearest its centre.
    """
    points = features.cpu().numpy()

    def box(members: np.ndarray) -> tuple[float, int, int, np.ndarray, int, np.ndarray]:
        low, high = points[members].min(axis=0), points[members].max(axis=0)
        axis = int((high - low).argmax())
        return low[axis] - high[axis], -len(members), members[0], members, axis, (low + high) / 2

    boxes = [box(np.arange(len(points)))]
    while len(boxes) < count:
        *_, members, axis, centre = heapq.heappop(boxes)
        lower = points[members, axis] <= centre[axis]
        if lower.all():  # Identical points have no midpoint to part them.
            lower[len(lower) // 2 :] = False
        heapq.heappush(boxes, box(members[lower]))
        heapq.heappush(boxes, box(members[~lower]))
    # Two points are equally far from their box's centre, and rounding should not choose.
    nearest = [
        members[((points[members] - centre) ** 2).sum(axis=1).argmin() if len(members) > 2 else 0]
        for *_, members, _, centre in boxes
    ]
    return torch.from_numpy(np.array(nearest))


class PSABuffer(Buffer):
    """Embeds every item afresh and keeps an evenly spread subset."""

    backbone_features = True

    def victims(self, count: int, embed: Embed) -> Tensor:
        gone = torch.ones(len(self), dtype=torch.bool)
        gone[part_and_select(embed(self.images), len(self) - count)] = False
        return gone.nonzero()[:, 0]
