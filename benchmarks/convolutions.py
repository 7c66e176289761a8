"""How many times as fast as torch's are `winograd` and `dense`, on the layers of our networks?

`FastConv2d` chooses between them by the relative cost, and by the batch on 2x2 maps.
"""

from functools import partial

import torch
import torch.nn.functional as F
from timing import describe_machine, seconds

from avalanche_ssocl.models.convolution import centre_tap, dense
from avalanche_ssocl.models.winograd import relative_cost, winograd

LAYERS = [  # Channels before and after, and the side of the map.
    (24, 96, 17),
    (32, 64, 8),
    (96, 96, 8),
    (96, 192, 16),
    (192, 192, 4),
    (64, 64, 32),
    (128, 128, 16),
    (256, 256, 8),
    (512, 512, 4),
    (64, 128, 2),
    (192, 384, 2),
    (512, 512, 2),
    (512, 512, 1),
]
BATCHES = (16, 64, 222)


def times(convolve, x, weight):
    """Seconds for the forward pass, and for both passes."""

    def both():
        y = convolve(x, weight)
        torch.autograd.grad(y, (x, weight), y)

    both()
    return seconds(lambda: convolve(x, weight), 3), seconds(both, 3)


def random_maps(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


if __name__ == "__main__":
    describe_machine()
    print("batch before after side  cost forward  both")
    for before, after, side in LAYERS:
        for batch in BATCHES:
            x, weight = random_maps(batch, before, side, side), random_maps(after, before, 3, 3)
            plain = times(partial(F.conv2d, padding=1), x, weight)
            ours = times({1: centre_tap, 2: dense}.get(side, winograd), x, weight)
            cost = "" if side <= 2 else f"{relative_cost(x.shape, after):.2f}"
            gains = f"{plain[0] / ours[0]:7.2f} {plain[1] / ours[1]:5.2f}"
            print(f"{batch:5} {before:6} {after:5} {side:4} {cost:>5} {gains}", flush=True)
