"""EMP-SSL's invariance term."""

from torch import Tensor

from avalanche_ssocl.losses.base import MultiViewLoss, unit


class InvarianceLoss(MultiViewLoss):
    """Negative cosine between each crop and its image's mean (Tong et al. 2023).

    EMP-SSL minimises 200 times this plus `TCRLoss`. Lightly's ``EMPSSLLoss`` is not used, because
    its coding-rate term has the opposite sign and rewards collapse.
    """

    def on_unit(self, z: Tensor) -> Tensor:
        return -(z * unit(z.mean(dim=0))).sum(dim=2).mean()
