"""The total coding rate loss."""

import torch
from torch import Tensor

from avalanche_ssocl.losses.base import MultiViewLoss

EPS_SQUARED = 0.2
"""From the authors' code, which calls it eps."""


class TCRLoss(MultiViewLoss):
    """Negative total coding rate (Tong et al. 2023), averaged over views.

    For each view this is ``-log det(I + dim / (eps_squared * batch) * Z Z^T) / 2``, taken on the
    smaller of the two equal Gram matrices.

    >>> spread, collapsed = torch.eye(8)[None], torch.ones(1, 8, 8)
    >>> bool(TCRLoss()(spread) < TCRLoss()(collapsed))
    True
    """

    min_views = 1

    def __init__(self, eps_squared: float = EPS_SQUARED) -> None:
        super().__init__()
        if eps_squared <= 0:
            raise ValueError(f"eps_squared must be positive, got {eps_squared}")
        self.eps_squared = eps_squared

    def on_unit(self, z: Tensor) -> Tensor:
        _, batch, dim = z.shape
        gram = z @ z.mT if batch <= dim else z.mT @ z
        identity = torch.eye(gram.shape[1], dtype=z.dtype, device=z.device)
        matrix = identity + dim / (self.eps_squared * batch) * gram
        # The _ex form does not wait for the device; NaN input gives NaN output.
        factor: Tensor = torch.linalg.cholesky_ex(matrix).L
        return -factor.diagonal(dim1=1, dim2=2).log().sum(dim=1).mean()
