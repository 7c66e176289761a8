"""REMIND's product quantiser."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from avalanche_ssocl.runtime.checks import import_extra
from avalanche_ssocl.runtime.device import autocast


class Quantiser:
    """Turns each position of a feature map into ``codebooks`` bytes.

    faiss fits the centroids. They are then plain tensors, so that they can be saved and can decode
    on the training device.
    """

    def __init__(self, codebooks: int = 32) -> None:
        self.codebooks = codebooks
        self.centroids = torch.zeros(0)
        import_extra("faiss", "remind")  # Fail now rather than after the first images.

    @property
    def fitted(self) -> bool:
        """Whether `fit` has run."""
        return bool(len(self.centroids))

    def fit(self, maps: Tensor, seed: int) -> None:
        """Run k-means on ``(n, channels, h, w)`` maps: 256 centroids, or as many as they allow."""
        vectors = maps.permute(0, 2, 3, 1).flatten(0, 2).float().cpu().contiguous()
        vectors = vectors.repeat(2, 1) if len(vectors) == 1 else vectors
        dim, bits = vectors.shape[1], min(8, len(vectors).bit_length() - 1)
        faiss = import_extra("faiss", "remind")
        quantiser = faiss.ProductQuantizer(dim, math.gcd(self.codebooks, dim), bits)
        quantiser.cp.seed, quantiser.cp.min_points_per_centroid = seed % 2**31, 1
        quantiser.train(vectors.numpy())
        centroids = torch.from_numpy(faiss.vector_to_array(quantiser.centroids))
        self.centroids = centroids.view(quantiser.M, 2**bits, -1).to(maps.device)

    def encode(self, maps: Tensor) -> Tensor:
        """``(n, channels, h, w)`` maps to ``(n, h, w, codebooks)`` bytes."""
        centroids = self.centroids = self.centroids.to(maps.device)
        norms = centroids.square().sum(dim=2)[:, None]
        parts = maps.float().permute(0, 2, 3, 1).reshape(-1, len(centroids), centroids.shape[2])
        with autocast(maps.device, "float32"):
            codes = [
                torch.baddbmm(norms, block.transpose(0, 1), centroids.mT, alpha=-2).min(dim=2)[1].T
                for block in parts.split(128)
            ]
        return torch.cat(codes).to(torch.uint8).view(len(maps), *maps.shape[2:], -1)

    def decode(self, codes: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Bytes back to maps, laid out channels-last."""
        books, size, _ = self.centroids.shape
        rows = codes.int() + torch.arange(0, books * size, size, device=codes.device).int()
        table = self.centroids.to(codes.device, dtype).flatten(0, 1)
        return F.embedding(rows, table).flatten(3).permute(0, 3, 1, 2)

    def state_dict(self) -> dict[str, Tensor]:
        """The centroids."""
        return {"centroids": self.centroids}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore the centroids."""
        self.centroids = state["centroids"].clone()
