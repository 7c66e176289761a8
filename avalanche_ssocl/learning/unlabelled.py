"""Judging an encoder without labels."""

from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.data.images import ImageSet
from avalanche_ssocl.heads.knn import nearest
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.device import in_float64
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.runtime.tensors import in_chunks, unit
from avalanche_ssocl.views import BatchedViews, Recipe
from avalanche_ssocl.views.framing import Framing, fit
from avalanche_ssocl.views.pixels import to_uint8

MOST_FRAMES = 512
_CHUNK = 64


class EvenSample:
    """Up to `MOST_FRAMES` frames at even steps through a stream of unknown length."""

    def __init__(self, size: int, framing: Framing) -> None:
        self.size = size
        self.framing = framing
        self.frames = torch.empty(0, 3, size, size, dtype=torch.uint8)
        self.step = 1
        self.seen = 0

    def offer(self, images: ImageSet) -> None:
        """Read and keep those of a batch that are due."""
        due = images[-self.seen % self.step :: self.step]
        self.seen += len(images)
        if len(due) and len(read := due.read().x):
            self.frames = torch.cat([self.frames, fit(to_uint8(read), self.size, self.framing)])
        while len(self.frames) > MOST_FRAMES:
            self.frames = self.frames[::2]
            self.step *= 2

    def state_dict(self) -> dict[str, Any]:
        """The frames and the counters."""
        return {"frames": self.frames, "step": self.step, "seen": self.seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state_dict`."""
        vars(self).update(state)


def effective_rank(gram: Tensor) -> float:
    """The exponential of the entropy of the singular values behind a Gram matrix."""
    singular = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    return float(torch.special.entr(singular / singular.sum().clamp(min=1e-30)).sum().exp())


def unlabelled_scores(embed: Embedder, frames: Tensor) -> tuple[dict[str, float], Tensor]:
    """Two scores on ``(n, 3, size, size)`` uint8 frames, and the frames' unit features.

    ``view_match`` is the percentage of frames that are the nearest of all to a cropped and
    recoloured view of themselves. The views are the same for every encoder. ``effective_rank`` is
    how many directions the features use, which is 1 if they have collapsed.
    """
    with seeded("unlabelled scores"):
        recipe = Recipe(1, frames.shape[-1], area=(0.5, 1.0), flip_p=0.0, grey_p=0.0)
        views = in_chunks(lambda some: BatchedViews([recipe])(some)[0][0], frames, _CHUNK)
    features = unit(in_chunks(embed, frames, _CHUNK))
    found = nearest(in_chunks(embed, views, _CHUNK), features, 1)[1][:, 0].cpu()
    matched = (frames[found] == frames).flatten(1).all(dim=1)  # A copy of the frame counts.
    exact = in_float64(features)
    scores = {
        "view_match": round(100 * matched.float().mean().item(), 2),
        "effective_rank": round(effective_rank(exact @ exact.T), 2),
    }
    return scores, features
