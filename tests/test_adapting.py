"""Adapting a pre-trained encoder: the blend, timm's sizes and names, and the label-free scores."""

import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import QUICK, TOP1, refusal, ssocl, tiny, write_image
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from avalanche_ssocl import FastSSOCLStrategy, load_encoder, online_benchmark
from avalanche_ssocl.data.images import ArraySource, ImageSet
from avalanche_ssocl.learning import unlabelled
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.blend import Blend, as_map
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.models.storage import save_encoder
from avalanche_ssocl.models.timm_models import nearest_name
from avalanche_ssocl.views.framing import WHOLE

VIT = "timm/test_vit.r160_in1k"


@pytest.fixture
def offline(monkeypatch):
    """timm's models, with seeded weights in place of a download."""
    create = timm.create_model

    def without_download(name, pretrained=False, **options):
        torch.manual_seed(0)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", without_download)


def test_the_blend_follows_its_formula():
    features, middle, foreign = torch.rand(30, 5), torch.rand(30, 2, 6, 6), torch.rand(9, 23) + 1
    foreign[:, :5] = F.normalize(foreign[:, :5])
    blend = Blend("layer", 5, 18)
    own = F.normalize(features)
    torch.testing.assert_close(blend([features, middle]), F.pad(own, (0, 18)))
    blend.fit(Blend.pool([features, middle]), foreign)

    def mean_cosine(vectors):
        return (vectors @ vectors.T)[~torch.eye(len(vectors), dtype=torch.bool)].mean()

    share = 0.85 * (mean_cosine(own) / mean_cosine(foreign[:, :5])) ** 1.5
    grid = F.normalize(F.avg_pool2d(middle, 2).flatten(1))
    steps = grid[1:] - grid[:-1]
    values, vectors = torch.linalg.eigh(steps.T @ steps)
    gains = (1 + 4 * values / (values.sum() / 29)) ** -0.5
    damped = F.normalize((grid - grid.mean(0)) @ (vectors * gains) @ vectors.T)
    out = blend([features, middle])
    expected = (1 - share) * own @ own.T + share * damped @ damped.T
    torch.testing.assert_close(out @ out.T, expected, atol=1e-4, rtol=0)
    blend.fit(Blend.pool([features[:1], middle[:1]]).expand(9, -1), foreign)
    assert blend([features, middle]).isfinite().all() and blend.share == pytest.approx(0.85)


def test_tokens_and_channels_last_become_the_same_map():
    expected = torch.rand(2, 7, 3, 3)
    tokens = torch.cat([torch.rand(2, 5, 7), expected.flatten(2).mT], dim=1)
    for form in (expected, expected.movedim(1, 3), tokens):
        assert as_map(form).equal(expected)


@pytest.mark.parametrize(
    ("name", "size", "layer"),
    [
        ("resnet18", 128, "layer2.1"),
        ("resnet18", 224, "layer3.1"),
        ("vit_tiny_patch16_384", 384, "blocks.4"),
    ],
)
def test_the_middle_layer(name, size, layer):
    assert Encoder(timm.create_model(name), size).middle_layer() == layer


def places(count):
    """A bright square in one of four corners. A global average cannot tell which."""
    labels = torch.arange(count) % 4
    images = 0.3 * torch.rand(count, 3, 48, 48) + 0.3 * torch.rand(count, 3, 1, 1)
    for image, label in zip(images, labels.tolist(), strict=True):
        top, left = 6 + 28 * (label // 2), 6 + 28 * (label % 2)
        image[:, top : top + 8, left : left + 8] = 1
    return TensorDataset(images, labels)


def test_a_pretrained_encoder_gains_on_strange_images_and_keeps_that_when_saved(tmp_path):
    def network():
        torch.manual_seed(0)
        blocks = (
            nn.Sequential(nn.Conv2d(width, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1)) for width in (3, 8)
        )
        return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    benchmark = online_benchmark((places(80), places(40)), "iid", 20)
    encoder = Encoder(network(), 48)
    encoder.pretrained = True
    options = {"knn_bank": benchmark.data.train, "mem_size": 60, "train_mb_size": 20}
    strategy = tiny("FastSSOCLStrategy", model=encoder, **options)
    before = strategy.eval(benchmark.test_stream)[TOP1]
    strategy.train(benchmark.train_stream)
    assert before < 0.5 and strategy.eval(benchmark.test_stream)[TOP1] > 0.95
    save_encoder(strategy.encoder, tmp_path)
    x = benchmark.data.test.read().x
    torch.testing.assert_close(load_encoder(tmp_path, network())(x), strategy.embed(x))

    # The blend is fitted to the buffer in its order of arrival, whatever the order in memory.
    store, fitted = strategy.rehearsal.store, strategy.encoder.readout.gains.clone()
    store._columns = {name: store.column(name).roll(7, 0) for name in store._columns}
    strategy.learner.outdate_readout(store, 256)
    strategy.encoder.update_readout()
    torch.testing.assert_close(strategy.encoder.readout.gains, fitted)
    assert FastSSOCLStrategy(model=encoder).settings["rehearsals"] == 1


def test_a_vit_adapts_at_any_valid_size_and_carries_on(offline, folder, tmp_path, capsys):
    options = {"method": "ssocl-fast", "data": folder, "encoder": VIT, "batch_size": 40}
    assert "such as 32 or 48" in refusal(capsys, "run", out=tmp_path, image_size=40, **options)
    result = ssocl("run", out=tmp_path / "a", image_size=48, **options)
    adapted = load_encoder(tmp_path / "a")
    assert adapted.size == 48 and adapted.readout.share > 0
    assert adapted.width == result["feature_width"] == 10 * adapted.dim
    again = ssocl("run", data=folder, continue_from=tmp_path / "a", out=tmp_path / "b")
    assert again["top1_before"] == result["top1"]
    scored = ssocl("eval", encoder=tmp_path / "a", data=folder, out=tmp_path / "e")
    assert scored["top1"] == pytest.approx(result["top1"], abs=0.01)
    larger = load_encoder(tmp_path / "a", image_size=64)
    save_encoder(larger, tmp_path / "c")
    x = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(load_encoder(tmp_path / "c")(x), larger(x))


@pytest.mark.parametrize("name", [VIT, "timm/test_resnet.r160_in1k"])
def test_an_adapted_encoder_exports(name, offline, folder, tmp_path):
    options = {"data": folder, "encoder": name, "image_size": 80, "max_batches": 1}
    ssocl("run", method="ssocl-fast", out=tmp_path / "run", batch_size=20, test_size=10, **options)
    encoder = load_encoder(tmp_path / "run")
    encoder.crop = 1.0
    save_encoder(encoder, tmp_path / "whole")
    ssocl("export", model=tmp_path / "whole", out=tmp_path / "encoder.onnx")
    x = torch.randint(256, (3, 3, 80, 80), dtype=torch.uint8)
    session = onnxruntime.InferenceSession(tmp_path / "encoder.onnx")
    (features,) = session.run(None, {"images": x.numpy()})
    assert encoder.readout.share > 0
    torch.testing.assert_close(torch.from_numpy(features), encoder(x), atol=1e-3, rtol=0)


def test_two_days_of_adapting_end_as_one(offline, shapes, tmp_path):
    for index, frame in enumerate(shapes.train[::3].read().x):
        for day in ("both", "monday" if index < 20 else "tuesday"):
            write_image(tmp_path / day / f"{index}.png", frame)
    options = {"method": "ssocl-fast", "encoder": VIT, "image_size": 32, "batch_size": 10}
    for day in ("both", "monday"):
        ssocl("run", data=tmp_path / day, out=tmp_path / f"run-{day}", mem_size=25, **options)
    ssocl(
        "run", data=tmp_path / "tuesday", continue_from=tmp_path / "run-monday", out=tmp_path / "t"
    )
    whole, cut = (tmp_path / run / "encoder.safetensors" for run in ("run-both", "t"))
    assert whole.read_bytes() == cut.read_bytes()


def test_a_hugging_face_name_gets_a_hint():
    with pytest.raises(FileNotFoundError, match=r"timm/vit_small_patch14_dinov2\.lvd142m"):
        load_encoder("facebook/dinov2-small")
    names = timm.list_pretrained()
    assert nearest_name("microsoft/resnet-50", names).startswith("resnet50.")
    assert nearest_name("openai/clip-vit-base-patch32", names).endswith(".openai")
    assert nearest_name("runs/a", names) is None


def test_the_sample_is_even_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(unlabelled, "MOST_FRAMES", 10)
    frames = torch.arange(101).byte().view(-1, 1, 1, 1).repeat(1, 3, 4, 4)
    stream = ImageSet(ArraySource(frames, torch.zeros(101, dtype=torch.long)))
    for batch in (1, 7, 101):
        sample = unlabelled.EvenSample(4, WHOLE)
        for start in range(0, 101, batch):
            sample.offer(stream[start : start + batch])
        assert sample.frames[:, 0, 0, 0].tolist() == list(range(0, 101, 16))


def test_collapsed_features_score_as_such_and_good_ones_find_their_frames():
    class Stripes(nn.Module):
        def forward(self, x):
            grey = x.mean(dim=1)
            return torch.stack([grey.diff(dim=d).abs().mean(dim=(1, 2)) for d in (1, 2)], dim=1)

    rows = (255 * (torch.arange(16) // 2 % 2)).byte().expand(3, 16, 16)
    frames, cpu = torch.stack([rows, rows.mT, rows, rows.mT]), torch.device("cpu")
    scores, _ = unlabelled.unlabelled_scores(Embedder(Encoder(Stripes(), 16), cpu), frames)
    assert scores == {"view_match": 100, "effective_rank": 2}
    constant = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.zeros_(constant[0].weight)
    scores, _ = unlabelled.unlabelled_scores(Embedder(Encoder(constant, 16), cpu), frames)
    assert scores == {"view_match": 50, "effective_rank": 1}


def test_an_unlabelled_run_says_whether_it_helped(shapes, tmp_path, capsys):
    for index, frame in enumerate(shapes.train.read().x):
        write_image(tmp_path / "frames" / f"{index}.png", frame)
    options = QUICK | {"data": tmp_path / "frames", "precision": "float32"}
    first = ssocl("run", out=tmp_path / "a", **options)
    assert f"{first['view_match_before']:.1f}% before" in capsys.readouterr().out
    embed = Embedder(load_encoder(tmp_path / "a"), torch.device("cpu"))
    scores, _ = unlabelled.unlabelled_scores(embed, shapes.train.read().x)
    assert scores.items() <= first.items()
    assert first["effective_rank"] > 2 * first["effective_rank_before"]
    assert Image.open(tmp_path / "a/neighbours.png").size == (736, 720)
    later = {key: options[key] for key in ("data", "precision")}
    second = ssocl("run", continue_from=tmp_path / "a", out=tmp_path / "b", **later)
    assert second["view_match_before"] == first["view_match"]
    assert second["effective_rank_before"] == first["effective_rank"]
