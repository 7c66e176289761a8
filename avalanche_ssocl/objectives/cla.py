"""Continual latent alignment (Cignoni et al. 2025), and LUMP (Madaan et al. 2022)."""

from typing import Any

import torch
import torch.nn.functional as F
from lightly.models.modules import SimSiamPredictionHead
from torch import Tensor

from avalanche_ssocl.objectives.base import Outcome
from avalanche_ssocl.objectives.teacher import MomentumTeacher
from avalanche_ssocl.objectives.two_views import TwoViews


class Aligned(TwoViews):
    """`TwoViews`, plus a term that keeps replayed images' projections predictable from older ones.

    That term is ``weight`` times the mean of ``-cos(a(z), target)``, where ``a`` is a small head.

    Args:
        widths: Of that head's bottleneck, and of a projection.
        two_views: The arguments of `TwoViews`.
    """

    def __init__(self, weight: float, widths: tuple[int, int], **two_views: Any) -> None:
        super().__init__(**two_views)
        self.weight = weight
        self.aligner = SimSiamPredictionHead(widths[1], *widths)

    def aligned(self, outcome: Outcome, z: Tensor, targets: Tensor) -> Outcome:
        """``outcome`` with the term added. ``targets`` are those of the replayed rows of ``z``."""
        replayed = z[:, self.n_stream :]
        if not replayed.shape[1]:
            return outcome
        guesses = self.project(self.aligner, replayed, separately=True)
        alignment = -F.cosine_similarity(guesses.float(), targets.float(), dim=2).mean()
        terms = outcome.terms | {"alignment": alignment}
        return Outcome(outcome.loss + self.weight * alignment, outcome.features, terms)


class AlignedToTeacher(Aligned):
    """CLA-E: the target is what a moving average of the network makes of the same view."""

    def __init__(self, momentum: float, **aligned: Any) -> None:
        super().__init__(**aligned)
        self.past = MomentumTeacher(self.encoder, self.head, momentum)

    def after_step(self) -> None:
        super().after_step()
        self.past.follow(self.encoder, self.head)

    def forward(self, images: Tensor) -> Outcome:
        draws = self.views.draw(len(images))
        groups = self.render(images, draws)
        z = self.projections(groups, len(images))
        outcome, replayed = self.outcome(groups, z), len(images) - self.n_stream
        if not replayed:
            return outcome
        with torch.no_grad():
            same = self.render(images[self.n_stream :], draws[self.n_stream :])
            h = self.encode(same, replayed, separately=True, network=self.past.encoder.encode)
            targets = self.project(self.past.head, h, separately=True)
        return self.aligned(outcome, z, targets)


class AlignedToStored(Aligned):
    """CLA-R: the target is a projection that was stored with the image; see `TargetBuffer`.

    Its features are the raw mean of an image's two projections, for that buffer.
    """

    def forward(self, images: Tensor, stored: Tensor) -> Outcome:  # type: ignore[override]
        groups = self.render(images)
        z = self.projections(groups, len(images))
        outcome = self.aligned(self.outcome(groups, z), z, stored[None, self.n_stream :])
        return outcome._replace(features=z.detach().float().mean(dim=0))


class Mixed(TwoViews):
    """LUMP: each view of a new image is blended with the same view of a replayed one.

    Args:
        alpha: The new image's share is drawn from ``Beta(alpha, alpha)``, once an update.
    """

    def __init__(self, alpha: float, **two_views: Any) -> None:
        super().__init__(**two_views)
        self.alpha = alpha

    def trained_images(self, new: int, replayed: int) -> int:
        return new

    def forward(self, images: Tensor) -> Outcome:
        count = self.n_stream or len(images)
        new, replayed = images[:count], images[count:]
        groups = self.render(new)
        if len(replayed):
            share = float(torch.distributions.Beta(self.alpha, self.alpha).sample())
            rows = torch.arange(count, device=images.device) % len(replayed)
            partners = self.render(replayed[rows])
            groups = [old.lerp(own, share) for own, old in zip(groups, partners, strict=True)]
        outcome = self.outcome(groups, self.projections(groups, count))
        # A replayed image gets the feature of the blend that it went into.
        rows = torch.arange(len(images), device=images.device) % count
        return outcome._replace(features=outcome.features[rows])
