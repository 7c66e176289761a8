"""Barlow Twins (Zbontar et al. 2021)."""

from lightly.loss import BarlowTwinsLoss
from torch import Tensor

from avalanche_ssocl.losses.base import unit
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import Objective, Outcome, mlp
from avalanche_ssocl.runtime.device import autocast
from avalanche_ssocl.views import Views


class BarlowTwins(Objective):
    """Pushes the cross-correlation of two views towards the identity."""

    def __init__(self, encoder: Encoder, views: Views, width: int = 8192) -> None:
        super().__init__(encoder, views, mlp([encoder.dim, width, width, width], bias=False))
        self.criterion = BarlowTwinsLoss(lambda_param=0.0051)

    def forward(self, images: Tensor) -> Outcome:
        if len(images) == 1:  # A correlation needs two samples.
            loss, features, terms = self.forward(images.repeat(2, 1, 1, 1))
            return Outcome(loss, features[:1], terms)
        h = self.encode(self.render(images), len(images), separately=True)
        z = self.project(self.head, h, separately=True).float()
        with autocast(images.device, "float32"):
            loss = self.criterion(z[0], z[1])
        return Outcome(loss, unit(unit(z.detach()).mean(dim=0)), {"barlow_twins": loss})
