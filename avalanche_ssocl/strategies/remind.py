"""REMIND (Hayes et al. 2020)."""

import copy
from typing import Any

from torch import Tensor, nn

from avalanche_ssocl.heads import REMIND, remind
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.features import evaluating
from avalanche_ssocl.runtime.device import autocast, in_pieces, send
from avalanche_ssocl.strategies.frozen import FrozenStrategy


class REMINDStrategy(FrozenStrategy):
    """Trains a copy of the network's last block on compressed feature maps.

    The model must be a ResNet or an ``nn.Sequential``. It is split before its last stage with a
    convolution, and is itself left unchanged. See `REMIND` and `FrozenStrategy`.
    """

    head: REMIND

    def __init__(
        self,
        *,
        mem_size: int = remind.MEM_SIZE,
        replay: int = remind.REPLAY,
        lr: float = remind.LR,
        prefix: int = remind.PREFIX,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        # The network is split between these two once the size of the images is known.
        self.trunk = nn.Sequential()
        self.head = REMIND(nn.Sequential(), mem_size, replay, lr, prefix, self.precision, self.seed)

    def build(self, size: int) -> None:
        super().build(size)
        encoder = self.model
        if not isinstance(encoder, Encoder):
            encoder = Encoder(encoder, size, feature_layer=self.feature_layer)
        chain = encoder.chain()
        convolves = [any(isinstance(m, nn.Conv2d) for m in stage.modules()) for stage in chain]
        if sum(convolves) < 2:
            self._size = None
            raise ValueError("REMIND needs a ResNet, or a Sequential with two convolutional stages")
        split = max(index for index, has in enumerate(convolves) if has)
        self.trunk = nn.Sequential(*chain[:split])
        self.head.top = copy.deepcopy(nn.Sequential(*chain[split:])).requires_grad_(True)
        self.head.seed = self.seed

    def features(self, x: Tensor) -> Tensor:
        if x.ndim != 4:
            raise ValueError(f"REMIND takes images as (batch, 3, H, W), got {tuple(x.shape)}")
        self.prepare(x.shape[-1])
        return in_pieces(self._feature_maps, send(x, self.device))

    def what_learns(self) -> str:
        return "a classifier, and a copy of the encoder's last block"

    def trained_weights(self) -> dict[str, Tensor]:
        encoder = copy.deepcopy(self.model)
        assert isinstance(encoder, Encoder)
        before = {name: value.clone() for name, value in encoder.backbone.state_dict().items()}
        top = nn.Sequential(*encoder.chain()[len(self.trunk) :])
        top.load_state_dict(self.head.top.state_dict())
        after = encoder.backbone.state_dict()
        return {name: value for name, value in after.items() if not value.equal(before[name])}

    def summary(self, classes: list[str]) -> dict[str, Any]:
        prefix = 0 if self.head.base_rows else min(self.head.prefix, self.images)
        return super().summary(classes) | {"quantiser_prefix": prefix, "backward_passes": None}

    def _feature_maps(self, x: Tensor) -> Tensor:
        assert self._embed is not None
        if isinstance(self.model, Encoder):
            x = self.model.preprocess(x)
        else:
            x = self._embed.model_input(x)
        with evaluating(self.trunk), autocast(self.device, self.precision):
            maps: Tensor = self.trunk(x)
        return maps.float()
