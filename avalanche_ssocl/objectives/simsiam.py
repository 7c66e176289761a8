"""SimSiam (Chen and He 2021), the objective of MinRed."""

from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import SimSiamPredictionHead, SimSiamProjectionHead
from torch import Tensor

from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome
from avalanche_ssocl.runtime.tensors import unit
from avalanche_ssocl.views import Views


class SimSiam(Objective):
    """Each view predicts the other's detached projection. Views have separate forward calls.

    With more than two views, each predicts the one before it.

    Args:
        width: Of the projection head's three layers.
        predictor_width: Of the predictor's bottleneck.
    """

    def __init__(
        self, encoder: Encoder, views: Views, width: int = 512, predictor_width: int = 128
    ) -> None:
        super().__init__(encoder, views, SimSiamProjectionHead(encoder.dim, width, width))
        self.predictor = SimSiamPredictionHead(width, predictor_width, width)
        self.criterion = NegativeCosineSimilarity(dim=2)

    def forward(self, images: Tensor) -> Outcome:
        h = self.encode(self.render(images), len(images), separately=True)
        z = self.project(self.head, h, separately=True)
        p = self.project(self.predictor, z, separately=True)
        target = z.detach().float()
        loss = self.criterion(p.float(), target.roll(1, dims=0))
        return Outcome(loss, unit(target.sum(dim=0)), {"simsiam": loss})
