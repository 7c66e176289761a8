"""EMP-SSL (Tong et al. 2023), as Imai et al.'s baseline."""

from avalanche_ssocl.losses import InvarianceLoss, TCRLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import MultiCrop, Objective
from avalanche_ssocl.strategies.ssocl import SSOCLStrategy
from avalanche_ssocl.views import Views


class EMPSSLStrategy(SSOCLStrategy):
    """`SSOCLStrategy` with an invariance term in place of the contrastive one."""

    def make_objective(self, encoder: Encoder, views: Views) -> Objective:
        terms = {"invariance": (200.0, InvarianceLoss()), "tcr": (1.0, TCRLoss())}
        return MultiCrop(encoder, views, terms)
