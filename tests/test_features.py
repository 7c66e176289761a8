"""The features of other libraries' networks, against each library's own call."""

import functools
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from avalanche import models as avalanche_models
from helpers import differences, experiences, tiny, tiny_net, write_image
from PIL import Image
from torch import nn

from avalanche_ssocl import load_encoder, online_benchmark, save_encoder
from avalanche_ssocl.models import Encoder, Features
from avalanche_ssocl.views.framing import Framing, fit


def check(model, size, own_call):
    x = torch.rand(2, 3, size, size)
    with torch.no_grad():
        expected = own_call(model.eval(), x).flatten(1)
        features = Features(model)
        torch.testing.assert_close(features(x), expected)
    assert expected.shape[1] != 10
    return features


TRANSFORMER = {"img_size": 32, "embed_dim": 24, "depth": 1}
TIMM = {
    "vit_tiny_patch16_224": TRANSFORMER,
    "deit_tiny_distilled_patch16_224": TRANSFORMER,
    "eva02_tiny_patch14_224": TRANSFORMER | {"img_size": 28},
    "cait_xxs24_224": TRANSFORMER,
    "resmlp_12_224": {"img_size": 32},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "embed_dim": 12, "depths": (1, 1, 1, 1)},
    "pvt_v2_b0": {},
    "mobilevit_xxs": {},
    "test_mambaout": {},
    "test_convnext": {},
    "test_efficientnet": {},
    "test_nfnet": {},
    "test_resnet": {},
    "mobilenetv3_small_050": {},
    "regnety_002": {},
}


@pytest.mark.parametrize("name", TIMM)
def test_timm(name):
    def headless(model, x):
        twin = timm.create_model(name, num_classes=0, **TIMM[name]).eval()
        assert not twin.load_state_dict(model.state_dict(), strict=False).missing_keys
        return twin(x)

    check(
        timm.create_model(name, num_classes=10, **TIMM[name]),
        TIMM[name].get("img_size", 64),
        headless,
    )


@pytest.mark.parametrize("name", ["test_mambaout", "test_convnext"])
def test_a_head_that_pools_inside_a_model_of_ones_own(name):
    model = nn.Sequential(timm.create_model(name, num_classes=10))
    check(model, 64, lambda m, x: m[0].forward_head(m[0].forward_features(x), pre_logits=True))


def without(head):
    def call(model, x):
        original = model.get_submodule(head)
        model.set_submodule(head, nn.Identity())
        features = model(x)
        model.set_submodule(head, original)
        return features

    return call


VISION = torchvision.models
TORCHVISION = {
    "vit": (lambda **k: VISION.VisionTransformer(64, 16, 1, 2, 24, 24, **k), "heads"),
    "swin": (lambda **k: VISION.SwinTransformer([4, 4], 12, [1, 1], [1, 2], [4, 4], **k), "head"),
    "resnet": (VISION.resnet18, "fc"),
    "mobilenet_v2": (functools.partial(VISION.mobilenet_v2, width_mult=0.25), "classifier"),
    "mobilenet_v3": (VISION.mobilenet_v3_small, "classifier"),
    "shufflenet": (VISION.shufflenet_v2_x0_5, "fc"),
    "mnasnet": (VISION.mnasnet0_5, "classifier"),
    "densenet": (lambda **k: VISION.DenseNet(4, (1, 1), 16, **k), "classifier"),
    "googlenet": (lambda **k: VISION.GoogLeNet(init_weights=False, **k), "fc"),
    "convnext": (
        lambda **k: VISION.ConvNeXt([VISION.convnext.CNBlockConfig(16, None, 2)], **k),
        "classifier",
    ),
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(name):
    make, head = TORCHVISION[name]
    check(make(num_classes=10), 64, without(head))


def test_a_convolutional_classifier():
    check(VISION.squeezenet1_1(num_classes=10), 64, lambda m, x: m.features(x).mean((2, 3)))


@pytest.mark.parametrize(
    ("make", "own_call"),
    [
        (lambda: avalanche_models.SimpleCNN(10), lambda m, x: m.features(x)),
        (lambda: avalanche_models.SimpleMLP(10, 3072, 24), lambda m, x: m.get_features(x)),
        (lambda: avalanche_models.SlimResNet18(10, 4), without("linear")),
        (lambda: avalanche_models.LeNet5(10, 3), without("classifier")),
        (lambda: avalanche_models.make_icarl_net(10, n=1), lambda m, x: m.feature_extractor(x)),
        (
            lambda: avalanche_models.TrainEvalModel(
                tiny_net(), nn.Linear(16, 10), nn.Linear(16, 10)
            ),
            lambda m, x: m.feature_extractor(x),
        ),
    ],
)
def test_avalanche(make, own_call):
    check(make(), 32, own_call)


@pytest.mark.parametrize(
    "head",
    [
        {"fc": avalanche_models.CosineLinear(16, 10)},
        {"fc": avalanche_models.cosine_layer.SplitCosineLinear(16, 6, 4)},
        {"classifier": avalanche_models.IncrementalClassifier(16, 10, masking=False)},
        {"fc": nn.utils.parametrizations.weight_norm(nn.Linear(16, 10))},
        {
            "head": nn.Sequential(
                nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10), nn.BatchNorm1d(10)
            )
        },
        {"last": nn.Linear(16, 10), "softmax": nn.LogSoftmax(dim=1)},
        {"last": avalanche_models.CosineLinear(16, 10)},
        {"fc": nn.Identity()},
    ],
)
def test_heads_of_any_kind(head):
    check(nn.Sequential(OrderedDict(body=tiny_net(), **head)), 16, lambda m, x: m.body(x))


ATTENTION = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
ATTENTION |= {"intermediate_size": 24, "image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
TRANSFORMERS = {
    "ViT": ATTENTION,
    "DeiT": ATTENTION,
    "Beit": ATTENTION,
    "Dinov2": ATTENTION,
    "Swin": {
        "image_size": 32,
        "embed_dim": 8,
        "depths": [1, 1],
        "num_heads": [1, 2],
        "window_size": 4,
    },
    "ResNet": STAGES | {"embedding_size": 8, "layer_type": "basic"},
    "ConvNext": STAGES | {"num_stages": 2},
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name):
    config = getattr(transformers, f"{name}Config")(num_labels=10, **TRANSFORMERS[name])
    check(getattr(transformers, f"{name}Model")(config), 32, lambda m, x: m(x).pooler_output)
    classifier = getattr(transformers, f"{name}ForImageClassification")(config)
    check(classifier, 32, lambda m, x: without("classifier")(m, x).logits)


def test_a_transformers_vit_trains_at_its_one_size_on_its_class_token():
    model = transformers.ViTModel(transformers.ViTConfig(**ATTENTION), add_pooling_layer=False)
    check(model, 32, lambda m, x: m(x).last_hidden_state[:, 0])
    strategy = tiny("FastSSOCLStrategy", model=model)
    strategy.train(experiences(torch.rand(10, 3, 32, 32)))
    assert (strategy.clock.train_iterations, strategy.guard.skipped) == (2, 0)


def test_heads_that_are_features_and_heads_that_share_the_logits():
    siglip = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**ATTENTION))
    check(siglip, 32, lambda m, x: m(x).pooler_output)
    clip = transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(**ATTENTION))
    check(clip, 32, lambda m, x: m(x).image_embeds)
    config = transformers.DeiTConfig(num_labels=10, **ATTENTION)
    distilled = transformers.DeiTForImageClassificationWithTeacher(config)
    check(distilled, 32, lambda m, x: m.deit(x).last_hidden_state[:, 0])


def test_a_named_channels_last_layer_is_pooled_over_its_positions():
    model = TORCHVISION["swin"][0]()
    assert Encoder(model, 64, feature_layer="features.1").dim == 12


def test_a_wrong_size_is_named_even_for_a_grey_network():
    with pytest.raises(ValueError, match=r"28 x 28.*image_size=.*Kernel size"):
        Encoder(avalanche_models.LeNet5(10, 1), 28)


@pytest.mark.parametrize("bad", [torch.randn(2, 3, 16, 16), torch.rand(2, 3, 16, 16) * 255])
def test_an_encoder_refuses_values_out_of_range(bad):
    with pytest.raises(ValueError, match=r"floats in \[0, 1\]"):
        Encoder(tiny_net(), 16)(bad)


def test_a_users_model_keeps_its_layout():
    model = avalanche_models.SlimResNet18(10, nf=4)
    tiny("FastSSOCLStrategy", model=model).train(experiences(torch.rand(10, 3, 32, 32)))
    assert all(parameter.is_contiguous() for parameter in model.parameters())
    assert Encoder(tiny_net().to(memory_format=torch.channels_last), 16).channels_last


def smooth_photo():
    coarse = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((384, 256), Image.BICUBIC)


@pytest.mark.parametrize(
    ("mode", "part", "crop"),
    [
        ("center", "centre", 0.875),
        ("center", "centre", 8 / 7),
        ("squash", "whole", 0.875),
        ("border", "border", 1.0),
    ],
)
def test_framings_match_timms_transforms(mode, part, crop):
    plain = {"mean": (0.5,) * 3, "std": (1,) * 3, "interpolation": "bicubic"}
    expected = timm.data.create_transform(112, crop_pct=crop, crop_mode=mode, **plain)(
        smooth_photo()
    )
    pixels = torch.from_numpy(np.array(smooth_photo())).permute(2, 0, 1)
    ours = fit(pixels[None], 112, Framing(part, crop, "bicubic"))[0] / 255 - 0.5
    assert (ours - expected).abs().mean() < 0.02


def test_a_pretrained_timm_module_keeps_its_preprocessing(tmp_path):
    about = {"mean": (0.2, 0.4, 0.6), "std": (0.3, 0.2, 0.1), "crop_pct": 0.8}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=about).eval()
    assert tiny(model=model, image_size=64).encoder.framing == Framing("whole")
    nn.init.uniform_(model.bn1.weight)  # As if trained.
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 64, 64)}
    x = timm.data.create_transform(**config)(smooth_photo())[None]
    expected = model.forward_head(model.forward_features(x), pre_logits=True)[0].detach()
    pixels = torch.from_numpy(np.array(smooth_photo())).permute(2, 0, 1)
    write_image(tmp_path / "train/a/0.png", pixels)
    write_image(tmp_path / "train/b/0.png")
    frozen = tiny("SLDAStrategy", model=model)
    frozen.train(online_benchmark(tmp_path).train_stream)
    for found in (frozen.head.means[0], tiny(model=model, image_size=64).embed(pixels[None])[0]):
        assert (found - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, functools.partial(torch.compile, backend="eager")]
)
def test_a_wrapped_model_is_saved_plain(wrap, tmp_path):
    encoder = Encoder(wrap(avalanche_models.SimpleCNN(10)), 32).eval()
    save_encoder(encoder, tmp_path)
    x = torch.rand(2, 3, 32, 32)
    assert load_encoder(tmp_path, avalanche_models.SimpleCNN(10))(x).equal(encoder(x))


def test_a_resumed_strategy_keeps_the_features_that_it_began_with():
    make = lambda: nn.Sequential(tiny_net(), nn.Linear(16, 10))  # noqa: E731
    for name in ("SSOCLStrategy", "SLDAStrategy"):
        stream = experiences(torch.rand(10, 3, 16, 16), torch.arange(10) % 2)
        old = tiny(name, model=make(), feature_layer="")
        old.train(stream)
        state = old.state_dict()
        for stored in (state, {k: v for k, v in state.items() if k not in ("input", "settings")}):
            new = tiny(name, model=make())
            new.load_state_dict(stored)
            new.eval(stream)
            assert new.head.shape == (10,) if name == "SLDAStrategy" else new.encoder.dim == 10
            assert new.state_dict()["input"]["tap"] == ("", "output")


class AttributeDict(dict):
    """Lightning keeps its hyperparameters in such a class."""


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


@pytest.fixture(scope="module")
def resnet():
    model = VISION.resnet18()
    body = {name: value for name, value in model.state_dict().items() if not name.startswith("fc.")}
    other = {name: value.new_zeros(1) for name, value in body.items()}
    return model, body, other


@pytest.mark.parametrize("layout", ["solo-learn", "lightly", "moco-v3", "swav", "barlow"])
def test_trainers_own_checkpoints_load(resnet, layout, tmp_path):
    model, body, other = resnet
    chain = nn.Sequential(*list(model.children())[:-1]).state_dict()
    stored = {
        "solo-learn": {
            "state_dict": prefixed("momentum_backbone.", other) | prefixed("backbone.", body),
            "hyper_parameters": AttributeDict(lr=0.1, seen=defaultdict(list, a=[1])),
        },
        "lightly": {"model_state_dict": prefixed("_orig_mod.backbone.", chain)},
        "moco-v3": {
            "state_dict": prefixed("module.base_encoder.", body | {"fc.0.weight": torch.ones(1)})
            | prefixed("module.momentum_encoder.", other)
        },
        "swav": {"state_dict": prefixed("module.", body), "lr": np.float64(1), "a": np.ones(2)},
        "barlow": {"model": prefixed("module.backbone.", body), "optimizer": [{"f": prefixed}]},
    }[layout]
    torch.save(stored, tmp_path / "a.ckpt", _use_new_zipfile_serialization=layout != "swav")
    assert not differences(dict(load_encoder(tmp_path / "a.ckpt").backbone.state_dict()), body)


def test_a_checkpoint_that_needs_a_choice_names_its_keys(resnet, tmp_path):
    _, body, other = resnet
    torch.save({"left": other, "right": {"net": body}}, tmp_path / "two.pt")
    with pytest.raises(ValueError, match=r"under left, right\.net: pick one"):
        load_encoder(tmp_path / "two.pt")
    assert load_encoder(f"{tmp_path}/two.pt::right.net").backbone.conv1.weight.equal(
        body["conv1.weight"]
    )
    torch.save({"model": {"blocks.0.attn.weight": torch.ones(1)}}, tmp_path / "vit.pt")
    with pytest.raises(ValueError, match=r"model\.blocks\.0\.attn\.weight"):
        load_encoder(tmp_path / "vit.pt")
