"""A 3x3 convolution that needs fewer multiplications than torch's, on processors with only AVX2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.models.winograd import relative_cost, winograd

# These were measured on a Zen 3, by benchmarks/convolutions.py.
_WORTH_IN_TRAINING = 0.8
_WORTH_IN_EVALUATION = 0.6
"""The largest `relative_cost` that saves time. torch's own sum runs nearer the processor's peak."""
_LEAST_DENSE_BATCH = 16
"""The matrix is built anew for each batch, which a few images would not repay."""


def dense(x: Tensor, weight: Tensor) -> Tensor:
    """``conv2d(x, weight, padding=1)`` on 2x2 maps, where five taps in nine would meet padding.

    Each output pixel sees all four input pixels, through one corner of the filter.
    """
    taps = weight.permute(0, 2, 3, 1)
    corners = [taps[:, top : top + 2, left : left + 2] for top in (1, 0) for left in (1, 0)]
    y = F.linear(x.permute(0, 2, 3, 1).flatten(1), torch.cat(corners).flatten(1))
    return y.view(len(x), 2, 2, -1).permute(0, 3, 1, 2)


def centre_tap(x: Tensor, weight: Tensor) -> Tensor:
    """``conv2d(x, weight, padding=1)`` on maps of one pixel, which meets only that tap."""
    return F.linear(x.flatten(1), weight[:, :, 1, 1])[:, :, None, None]


def _suits_processor() -> bool:
    """With AVX-512 torch's convolutions are twice as fast, and its matrix products need not be."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def _is_ordinary(x: Tensor) -> bool:
    """Whether ``x`` is a float32 batch on the CPU, and nothing records or transforms the call."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not Tensor:
        return False
    if torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active():
        return False
    return x.is_cpu and x.dtype == torch.float32 and x.ndim == 4 and x.numel() > 0


class FastConv2d(nn.Conv2d):
    """A padded 3x3 convolution without a bias, computed in whichever way suits its input."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._conv_forward(input, self.weight, self.bias)
        return self._fastest(input)

    @torch.jit.unused
    def _fastest(self, x: Tensor) -> Tensor:
        if _is_ordinary(x) and _suits_processor() and x.shape[1] == self.in_channels:
            if x.shape[2:] == (1, 1):
                return centre_tap(x, self.weight)
            if x.shape[2:] == (2, 2) and len(x) >= _LEAST_DENSE_BATCH:
                return dense(x, self.weight)
            training = torch.is_grad_enabled() and self.weight.requires_grad
            worth = _WORTH_IN_TRAINING if training else _WORTH_IN_EVALUATION
            if relative_cost(x.shape, self.out_channels) < worth:
                return winograd(x, self.weight)
        return super().forward(x)


def use_fast_convolutions(network: nn.Module) -> None:
    """Make each convolution that allows it a `FastConv2d`, with the same weights and names."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.padding_mode == "zeros":
            steps = {*layer.stride, *layer.padding, *layer.dilation, layer.groups}
            if layer.kernel_size == (3, 3) and steps == {1}:
                layer.__class__ = FastConv2d
