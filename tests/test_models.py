import copy
import json
import pickle
from argparse import Namespace

import pytest
import timm
import torch
import torchvision
from avalanche.models import SimpleCNN, SimpleMLP, SlimResNet18
from helpers import differences, tiny, tiny_net
from torch import nn

from avalanche_ssocl import load_encoder, online_benchmark, save_encoder
from avalanche_ssocl.models import Encoder, FastNet, Features, ResNet18, memory
from avalanche_ssocl.models.cache import FeatureCache
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.models.fastnet import Block, WhiteningStem
from avalanche_ssocl.models.readout import HalvesReadout
from avalanche_ssocl.streams import load_data

CPU = torch.device("cpu")


def images(count=4, size=32):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("model", "size", "width"),
    [
        (lambda: SimpleCNN(10), 32, 64),
        (lambda: SimpleMLP(10, hidden_size=48), 28, 48),
        (lambda: SlimResNet18(10), 32, 160),
        (lambda: torchvision.models.resnet18(num_classes=10), 32, 512),
        (lambda: nn.Sequential(torchvision.models.mobilenet_v3_small(num_classes=10)), 32, 576),
        (tiny_net, 32, 16),
    ],
)
def test_logits_never_become_the_features(model, size, width):
    assert Encoder(model(), size).eval()(images(size=size)).shape == (4, width)


def test_feature_layer_names_a_layer():
    model = nn.Sequential(tiny_net(), nn.Linear(16, 10))
    assert Encoder(model, 16).dim == 16 and Encoder(model, 16, feature_layer="").dim == 10
    assert Encoder(model, 16, feature_layer="0.0").dim == 8
    with pytest.raises(ValueError, match="'pool' is not in the model"):
        Features(model, "pool")
    with pytest.raises(ValueError, match="cannot take 16 x 16"):
        Encoder(SimpleMLP(), 16)


@pytest.mark.parametrize("zero_init", [False, True])
def test_checkpointing_changes_neither_gradients_nor_statistics(zero_init):
    plain, views = Encoder(ResNet18(False, zero_init), 32), torch.rand(4, 3, 32, 32)
    lean = copy.deepcopy(plain)
    lean.use_checkpointing()
    for encoder in (plain, lean):
        encoder.encode(views).square().sum().backward()
    assert not differences(plain.state_dict(), lean.state_dict())
    torch.testing.assert_close(*([p.grad for p in e.parameters()] for e in (plain, lean)))


def test_memory_is_checked_before_training(monkeypatch):
    encoder = Encoder(ResNet18.for_size(224), 224)
    before = copy.deepcopy(encoder.state_dict())
    for gigabytes, checkpointing in ((200, False), (45, True)):
        monkeypatch.setattr(memory, "free_memory", lambda _, free=gigabytes * 1e9: free)
        memory.fit_in_memory(encoder, [(2000, 224)], "float32")
        assert encoder.checkpointing == checkpointing
    monkeypatch.setattr(memory, "free_memory", lambda _: 8e9)
    with pytest.raises(MemoryError, match=r"2000 views.*checkpointing.*lower n_views"):
        memory.fit_in_memory(encoder, [(2000, 224)], "float32")
    assert not differences(before, encoder.state_dict())


def test_readout_equals_shrunken_whitening_and_survives_identical_images():
    maps, readout = [torch.rand(40, 6, 4, 4)], HalvesReadout(12)
    pooled = HalvesReadout.pool(maps)
    readout.fit(pooled)
    spread = pooled - pooled.mean(0)
    values, vectors = torch.linalg.eigh(spread.T @ spread)
    gains = (4 * values / (values.sum() / 40) + 1) ** -0.35
    torch.testing.assert_close(readout(maps), spread @ (vectors * gains) @ vectors.T)
    readout.fit(pooled[:1].expand(9, -1))
    assert readout(maps).isfinite().all()


@pytest.mark.parametrize("backbone", [ResNet18, lambda: FastNet(8), tiny_net])
def test_saved_encoder_gives_the_same_features(backbone, tmp_path):
    encoder = Encoder(
        backbone(), 24, ((0.1, 0.2, 0.3), (1, 2, 3)), 0.875, classes=["é", "b"]
    ).eval()
    readout = encoder.add_readout()
    readout.fit(torch.rand(9, len(readout.centre)))
    save_encoder(encoder, tmp_path)
    if backbone is tiny_net:
        with pytest.raises(ValueError, match="backbone="):
            load_encoder(tmp_path)
    loaded = load_encoder(tmp_path, tiny_net(seed=1) if backbone is tiny_net else None)
    assert loaded(x := images()).equal(encoder(x)) and loaded.classes == ["é", "b"]


@pytest.fixture(scope="module")
def resnet():
    return torchvision.models.resnet18().eval()


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


@pytest.mark.parametrize("layout", ["torchvision", "moco", "swav", "barlow", "barlow checkpoint"])
def test_official_layouts_load(resnet, layout, tmp_path):
    whole, one = resnet.state_dict(), torch.ones(1)
    body = {name: value for name, value in whole.items() if not name.startswith("fc.")}
    keys = prefixed("module.encoder_k.", {name: value * 0 for name, value in body.items()})
    moco = keys | prefixed("module.encoder_q.", body | {"fc.0.weight": one}) | {"module.queue": one}
    swav = body | {"projection_head.0.weight": one, "prototypes.weight": one}
    barlow = prefixed("module.backbone.", body) | {"module.projector.0.weight": one}
    stored = {
        "torchvision": whole,
        "moco": {"epoch": 800, "arch": "resnet18", "args": Namespace(a=1), "state_dict": moco},
        "swav": prefixed("module.", swav),
        "barlow": body,
        "barlow checkpoint": {"epoch": 300, "model": barlow},
    }[layout]
    torch.save(stored, tmp_path / "weights.pth.tar")
    encoder = load_encoder(tmp_path / "weights.pth.tar")
    assert not differences(dict(encoder.backbone.state_dict()), body)
    assert (encoder.size, encoder.crop, encoder.statistics[1][0]) == (224, 0.875, 0.229)


@pytest.mark.parametrize("change", ["missing", "extra", "shape"])
def test_weights_that_do_not_match_are_an_error(resnet, change, tmp_path):
    weights = dict(resnet.state_dict())
    if change == "missing":
        del weights["layer3.1.bn2.weight"]
    else:
        weights["layer3.1.bn2.weight" if change == "shape" else "layer3.1.se.weight"] = torch.ones(
            3
        )
    torch.save(weights, tmp_path / "w.pth")
    with pytest.raises(ValueError, match=r"do not match.*layer3\.1"):
        load_encoder(tmp_path / "w.pth")


def test_a_timm_encoder_brings_its_preprocessing_and_saves(tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **k: create(name, **k))
    encoder = load_encoder("timm/resnet18.a1_in1k")
    assert (encoder.size, encoder.crop, encoder.dim, len(encoder.chain())) == (224, 0.95, 512, 9)
    save_encoder(encoder, tmp_path)
    assert load_encoder(tmp_path)(x := images()).equal(encoder(x))


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_loading_runs_no_pickled_code(tmp_path):
    (tmp_path / "w.pth").write_bytes(pickle.dumps(Touch(tmp_path / "ran")))
    with pytest.raises(ValueError, match="pickled code"):
        load_encoder(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()


def test_unknown_sources_and_later_formats_are_named(tmp_path):
    for source in ("runs/absent", "resnet_nonsense"):
        with pytest.raises(FileNotFoundError, match=source):
            load_encoder(source)
    (tmp_path / "encoder.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        load_encoder(tmp_path)


def counted(encoder):
    counts = []
    encoder.backbone.register_forward_hook(lambda _, inputs, __: counts.append(len(inputs[0])))
    return counts


def test_a_frozen_encoder_runs_once_per_image_for_all_heads(shapes):
    encoder, benchmark = Encoder(tiny_net(seed=11), 16), online_benchmark(shapes)
    counts = counted(encoder)
    for name in ("SLDAStrategy", "OnlineSoftmaxStrategy"):
        strategy = tiny(name, model=encoder)
        strategy.train(benchmark.train_stream)
        strategy.eval(benchmark.test_stream)
    assert sum(counts) == len(shapes.train) + len(shapes.test)


def test_cache_is_never_reused_for_other_weights_preprocessing_or_pixels(tmp_path):
    encoder, x = Encoder(tiny_net(), 16), images()
    cached = Embedder(encoder, CPU, cache=FeatureCache(tmp_path / "cache"))
    counts = counted(encoder)
    changes = [
        lambda: None,
        lambda: encoder.backbone[0][0].weight.data.mul_(2),
        lambda: encoder.backbone[1][1].running_mean.add_(0.1),
        lambda: encoder.mean.add_(0.1),
        lambda: setattr(encoder, "size", 24),
        lambda: setattr(encoder, "crop", 0.5),
        lambda: x.add_(1),
    ]
    for change in changes:
        change()
        assert cached(x).equal(Embedder(encoder, CPU)(x))
    counts.clear()
    reopened = Embedder(encoder, CPU, cache=FeatureCache(tmp_path / "cache"))
    assert reopened(x.flip(0)).equal(cached(x).flip(0)) and not counts


@pytest.mark.parametrize(("count", "size"), [(1, 32), (129, 32), (9, 224)])
def test_features_do_not_depend_on_the_pieces(count, size):
    encoder, x = Encoder(tiny_net(), size).eval(), images(count, size)
    torch.testing.assert_close(Embedder(encoder, CPU)(x), encoder(x))


def test_the_stem_whitens_patches_of_real_images(unpacked):
    x = load_data(unpacked("cifar10")).train[::100].read().x / 127.5 - 1
    both = WhiteningStem()(x)[:, :, 1:-1, 1:-1]
    filtered = (both[:, :12] - both[:, 12:]).movedim(1, 0).flatten(1)
    patches = nn.functional.unfold(x, 2).movedim(1, 0).flatten(1)

    def leading_share(rows):
        variances = torch.linalg.eigvalsh(rows.cov())
        return variances[-1] / variances.sum()

    assert leading_share(patches) > 0.75 and leading_share(filtered) < 0.3


def test_blocks_start_near_the_identity():
    x, block = torch.randn(8, 32, 8, 8), Block(32, 32)
    assert torch.cosine_similarity(block.conv(x).flatten(), x.flatten(), dim=0) > 0.8
    nn.init.zeros_(block.norm.weight)
    assert block(x).equal(x)


def test_the_small_stem_starts_as_the_authors_does():
    assert ResNet18().conv1.weight.std().item() == pytest.approx(0.111, abs=0.005)


@pytest.mark.parametrize("zero", [False, True])
def test_our_resnet_is_torchvisions(zero):
    torch.manual_seed(0)
    ours = ResNet18(small_stem=False, zero_init_residual=zero)
    torch.manual_seed(0)
    theirs = torchvision.models.resnet18(num_classes=1, zero_init_residual=zero)
    theirs.fc = nn.Identity()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert not differences(ours.state_dict(), theirs.state_dict())
    x = torch.randn(2, 3, 40, 40)
    assert ours(x).equal(theirs(x))
