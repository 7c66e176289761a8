"""The objective of the fast recipe."""

from collections.abc import Sequence

from torch import Tensor

from avalanche_ssocl.losses import NeighbourLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Outcome
from avalanche_ssocl.objectives.multicrop import MultiCrop, Terms
from avalanche_ssocl.views import Views


class WithNeighbours(MultiCrop):
    """`MultiCrop`, plus ``weight`` times `NeighbourLoss`.

    One tells images apart and the other draws some together, so the head's last layer is twice as
    wide as ``widths`` says, and each has half of it.
    """

    def __init__(
        self, encoder: Encoder, views: Views, terms: Terms, widths: Sequence[int], weight: float
    ) -> None:
        super().__init__(encoder, views, terms, (*widths[:-1], 2 * widths[-1]))
        self.neighbour_loss = NeighbourLoss()
        self.neighbour_weight = weight

    def forward(self, images: Tensor, arrivals: Tensor | None = None) -> Outcome:
        """``arrivals`` has each image's place in the stream. Without it there are no neighbours."""
        for_crops, for_neighbours = self.projections(images).chunk(2, dim=2)
        loss, features, terms = self.outcome(for_crops)
        if arrivals is None:
            return Outcome(loss, features, terms)
        near = self.neighbour_loss(for_neighbours, arrivals)
        return Outcome(loss + self.neighbour_weight * near, features, terms | {"neighbours": near})
