"""The faster convolutions give what torch's own gives in float64, and torch's tools accept them."""

import copy
import pickle
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from avalanche_ssocl.models import FastNet, ResNet18, convolution, winograd
from avalanche_ssocl.models.backbones import made_fast
from avalanche_ssocl.models.convolution import FastConv2d
from avalanche_ssocl.models.stages import saved_bytes

DIRECT = partial(F.conv2d, padding=1)


def assert_near(ours, exact, within=2e-5):
    assert ours.shape == exact.shape
    assert (ours - exact).norm() <= within * exact.norm()


def with_gradients(convolve, x, weight):
    """The output, both gradients of a loss, and both gradients of those gradients' size."""
    inputs = [x.requires_grad_(), weight.requires_grad_()]
    y = convolve(*inputs)
    first = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
    return y, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_gives_the_direct_sum_and_its_gradients(seed, monkeypatch):
    draw = random.Random(seed).randint
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", draw(1, 12))
    monkeypatch.setattr(winograd, "_FILTERS_AT_ONCE", draw(1, 60))
    batch, before, after = draw(1, 7), draw(1, 9), draw(1, 9)
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    sides = {
        winograd.winograd: (draw(1, 13), draw(1, 13)),
        convolution.dense: (2, 2),
        convolution.centre_tap: (1, 1),
    }
    for convolve, (height, width) in sides.items():
        x = torch.randn(batch, before, height, width).contiguous(memory_format=layout)
        weight = torch.randn(after, before, 3, 3).contiguous(memory_format=layout)
        exact = with_gradients(DIRECT, x.double(), weight.double())
        for ours, expected in zip(with_gradients(convolve, x, weight), exact, strict=True):
            assert_near(ours, expected)


@pytest.fixture
def calls(monkeypatch):
    """The faster ways that have been taken, on what passes for a processor with AVX2."""
    taken = []

    def spy(convolve, x, weight):
        taken.append(convolve.__name__)
        return convolve(x, weight)

    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    for name in ("winograd", "dense", "centre_tap"):
        monkeypatch.setattr(convolution, name, partial(spy, getattr(convolution, name)))
    return taken


@pytest.mark.parametrize("kind", [FastNet, ResNet18])
def test_a_network_keeps_its_names_and_its_features(kind, calls):
    plain, x = kind(), torch.randn(32, 3, 16, 16)
    fast = pickle.loads(pickle.dumps(made_fast(copy.deepcopy(plain))))
    assert list(fast.state_dict()) == list(plain.state_dict())
    assert_near(fast(x), plain(x), within=1e-4)
    assert set(calls) == {"winograd", "dense"}


def test_a_resnet_with_the_large_stem_ends_in_maps_of_one_pixel(calls):
    plain, x = ResNet18.for_size(224), torch.randn(32, 3, 32, 32)
    assert_near(made_fast(copy.deepcopy(plain))(x), plain(x), within=1e-4)
    assert calls.count("centre_tap") == 3


def test_only_a_plain_padded_convolution_is_changed():
    changes = [
        {},
        {"bias": True},
        {"stride": (1, 2)},
        {"padding": 0},
        {"padding": "same"},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": (3, 1)},
        {"padding_mode": "reflect"},
    ]
    plain = {"kernel_size": 3, "padding": 1, "bias": False}
    layers = nn.Sequential(*(nn.Conv2d(4, 4, **plain | change) for change in changes))
    convolution.use_fast_convolutions(layers)
    assert [type(layer) for layer in layers] == [FastConv2d] + [nn.Conv2d] * 8


@pytest.fixture
def layer():
    return FastConv2d(64, 64, 3, padding=1, bias=False)


def test_it_stores_no_more_than_torchs_own(layer, calls):
    x = torch.randn(64, 64, 8, 8, requires_grad=True)
    plain = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    assert saved_bytes(layer, x)[1] == saved_bytes(plain, x)[1]
    assert calls == ["winograd"]


def test_training_can_follow_inference_mode(layer, calls):
    winograd._along.cache_clear()
    x = torch.randn(64, 64, 8, 8)
    with torch.inference_mode():
        layer(x)
    ours = with_gradients(lambda x, weight: layer(x), x, layer.weight)
    assert_near(ours[-1], with_gradients(DIRECT, x, layer.weight)[-1])
    assert calls == ["winograd"] * 2


def test_torchs_own_is_used_where_it_is_faster_or_must_speak(layer, calls, monkeypatch):
    x = torch.randn(64, 64, 8, 8)
    layer(x[:1, :, :4, :4])
    layer(x[:1, :, :2, :2])
    assert layer(x[:0]).shape == (0, 64, 8, 8)
    with pytest.raises(RuntimeError, match="to have 64 channels"):
        layer(torch.cat([x, x], dim=1))
    with torch.autocast("cpu"):
        assert layer(x[:16, :, :2, :2]).dtype == torch.bfloat16
    assert copy.deepcopy(layer).double()(x.double()).dtype == torch.float64
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer(x)
    assert calls == []


@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")
@pytest.mark.parametrize(
    "convert",
    [
        lambda layer, x: torch.jit.script(layer),
        lambda layer, x: torch.jit.trace(layer, x, check_trace=False),
        lambda layer, x: torch.fx.symbolic_trace(layer),
        lambda layer, x: torch.export.export(layer, (x,)).module(),
        lambda layer, x: torch.compile(layer, backend="eager", fullgraph=True),
        lambda layer, x: lambda x: torch.vmap(layer)(x[None])[0],
    ],
    ids=["script", "trace", "fx", "export", "compile", "vmap"],
)
def test_torchs_tools_see_an_ordinary_convolution(convert, layer, calls):
    x = torch.randn(64, 64, 8, 8)
    assert_near(convert(layer, x)(x), DIRECT(x, layer.weight))
    assert calls == []
