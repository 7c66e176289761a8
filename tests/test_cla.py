"""Cignoni et al.'s methods against literal formulas, and their protocol."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from avalanche.training import Naive
from helpers import experiences, refusal, ssocl, tiny, tiny_net
from sklearn.linear_model import LogisticRegression
from test_strategies import Recorder, noise
from torch import nn

import avalanche_ssocl
from avalanche_ssocl import online_benchmark, testing
from avalanche_ssocl.evaluation import LinearAccuracy, make_evaluator
from avalanche_ssocl.heads.linear import fit_validated_probe
from avalanche_ssocl.streams import synthetic_data

NEW, ALL = 4, 10


def simclr(twin, z):
    rows = F.normalize(torch.cat(z))
    shares = (rows @ rows.T / 0.5).fill_diagonal_(-torch.inf).softmax(dim=1)
    count = len(rows)
    return -sum(shares[i, (i + count // 2) % count].log() for i in range(count)) / count


def simsiam(twin, z):
    cosines = (F.cosine_similarity(twin.predictor(z[i]), z[1 - i].detach()) for i in (0, 1))
    return -sum(cosines).mean() / 2


def projected(network, views):
    return [network.head(network.encoder.encode(view)) for view in views]


def alignment(twin, z, targets):
    pairs = zip(z, targets, strict=True)
    return -sum(F.cosine_similarity(twin.aligner(a[NEW:]), b).mean() for a, b in pairs) / 2


def assert_follows(name, literal, *inputs, **options):
    """``literal`` takes a copy of the default objective and the images, with the same generator."""
    strategy = getattr(avalanche_ssocl, name)(model=tiny_net(), precision="float32", **options)
    objective, images = strategy.build(16), noise(ALL)
    objective.new_stream_batch(NEW)
    objective.encoder.backbone[0][0].weight.data *= torch.rand(8, 3, 3, 3)  # Unlike any teacher.
    twin, results = copy.deepcopy(objective), []
    for network, loss_of in (
        (objective, lambda: objective(images, *inputs).loss),
        (twin, lambda: literal(twin, images)),
    ):
        torch.manual_seed(1)
        loss = loss_of()
        results.append((loss, *torch.autograd.grad(loss, network.encoder.backbone[0][0].weight)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    return strategy


@pytest.mark.parametrize(
    ("loss", "formula", "lr"), [("simclr", simclr, 0.01), ("simsiam", simsiam, 0.03)]
)
def test_replay(loss, formula, lr):
    def literal(twin, images):
        return formula(twin, projected(twin, twin.views(images)[0]))

    strategy = assert_follows("ReplayStrategy", literal, loss=loss)
    layers = [m.weight.shape for m in strategy.objective.head.modules() if isinstance(m, nn.Linear)]
    assert layers == [(512, 16), (512, 512), (2048, 512)] and strategy.settings["lr"] == lr
    assert not avalanche_ssocl.ReplayStrategy().model.layer1[0].bn2.weight.any()


def test_replay_with_byol():
    def literal(twin, images):
        views = twin.views(images)[0]
        z, targets = projected(twin, views), projected(twin.teacher, views)
        return (
            -sum(F.cosine_similarity(twin.predictor(z[i]), targets[1 - i]) for i in (0, 1)).mean()
            / 2
        )

    assert_follows("ReplayStrategy", literal, loss="byol")


@pytest.mark.parametrize(
    ("loss", "formula", "lr", "weight"),
    [("simclr", simclr, 0.03, 0.1), ("simsiam", simsiam, 0.2, 0.3)],
)
def test_cla_e(loss, formula, lr, weight):
    def literal(twin, images):
        views = twin.views(images)[0]
        z = projected(twin, views)
        return formula(twin, z) + weight * alignment(twin, z, projected(twin.past, views[:, NEW:]))

    strategy = assert_follows("CLAEStrategy", literal, loss=loss)
    assert [strategy.settings[key] for key in ("lr", "weight", "buffer")] == [lr, weight, "fifo"]
    past, now = (
        n.encoder.backbone[0][0].weight for n in (strategy.objective.past, strategy.objective)
    )
    expected = 0.999 * past + 0.001 * now
    strategy.objective.after_step()
    torch.testing.assert_close(strategy.objective.past.encoder.backbone[0][0].weight, expected)


def test_cla_r():
    stored = torch.randn(ALL, 2048)

    def literal(twin, images):
        z = projected(twin, twin.views(images)[0])
        return simclr(twin, z) + 0.3 * alignment(twin, z, [stored[NEW:]] * 2)

    assert_follows("CLARStrategy", literal, stored)


def test_cla_r_keeps_half_of_each_stored_projection():
    class Follower:
        expected = {}  # noqa: RUF012

        def before_forward(self, strategy, **_):
            images, targets = strategy.objective_inputs()
            for image, target in zip(images, targets, strict=True):
                torch.testing.assert_close(target, self.expected.get(int(image.sum()), 0 * target))

        def after_update(self, strategy, **_):
            for image, mean in zip(strategy.mb_x, strategy.mb_output, strict=True):
                key = int(image.sum())
                self.expected[key] = (self.expected.get(key, mean) + mean) / 2

    strategy = tiny("CLARStrategy", plugins=[Follower()])
    strategy.train(experiences(torch.arange(50).byte().view(-1, 1, 1, 1).expand(-1, 3, 16, 16)))
    assert len(Follower.expected) == 50 and strategy.store.ids.min() == 25


def test_lump():
    def literal(twin, images):
        new = twin.views(images[:NEW])[0]
        share = torch.distributions.Beta(0.4, 0.4).sample()
        old = twin.views(images[NEW : 2 * NEW])[0]
        return simclr(twin, projected(twin, share * new + (1 - share) * old))

    assert_follows("LUMPStrategy", literal)


def test_without_a_buffer_each_batch_is_alone():
    recorder, x = Recorder(), torch.arange(30).byte().view(-1, 1, 1, 1).expand(-1, 3, 16, 16)
    strategy = tiny("ReplayStrategy", buffer="none", plugins=[recorder])
    strategy.train(experiences(x), shuffle=False)
    assert recorder.batches[-1][0][:, 0, 0, 0].tolist() == list(range(20, 30))
    assert len(strategy.rehearsal.store) == strategy.settings["mem_size"] == 0
    testing.check_method(avalanche_ssocl.ReplayStrategy, buffer="none", head_widths=(8, 8))


def test_experiences_are_random_classes_shuffled_within_and_validation_stays_out():
    data = synthetic_data(20, 1, 8)
    first, second = (
        online_benchmark(data, "seq", 9, s, experiences=5, validation=0.1) for s in (0, 1)
    )
    labels = first.train_stream.images.labels.view(5, 36)
    assert all(len(part.unique()) == 2 and part.diff().count_nonzero() > 5 for part in labels)
    assert not labels[0].unique().equal(second.train_stream.images.labels[:36].unique())
    assert first.boundaries == [4, 8, 12, 16, 20]
    assert first.validation.labels.bincount().tolist() == [2] * 10
    assert not torch.isin(first.validation.rows, first.train_stream.images.rows).any()
    assert not torch.isin(first.validation.rows, first.data.train.rows).any()


def test_the_validated_probe_fits_as_logistic_regression_does():
    y = torch.arange(3000) % 5
    x = F.normalize(torch.randn(3000, 10) + 1.5 * torch.eye(5, 10)[y] + 2)
    ours = fit_validated_probe((x[:1500], y[:1500]), (x[1500:2000], y[1500:2000]), 5)
    theirs = (
        LogisticRegression(C=100, max_iter=500).fit(x[:1500], y[:1500]).score(x[2000:], y[2000:])
    )
    assert (ours(x[2000:]).argmax(1) == y[2000:]).double().mean() == pytest.approx(theirs, abs=0.04)


def test_the_linear_metric_scores_a_stock_strategy_as_ours_score_themselves(shapes):
    benchmark = online_benchmark(shapes, validation=0.25)
    options = {"knn_bank": benchmark.data.train, "validation": benchmark.validation}
    ours = tiny(probe="linear", **options).eval(benchmark.test_stream)[
        "Top1/eval_phase/test_stream"
    ]
    model = nn.Sequential(avalanche_ssocl.models.Encoder(tiny_net(), 16), nn.Linear(16, 10))
    stock = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0),
        evaluator=make_evaluator(LinearAccuracy(*options.values())),
    )
    assert stock.eval(benchmark.test_stream)["Linear_Top1/eval_phase/test_stream"] == ours


@pytest.mark.parametrize(
    ("options", "rehearsals", "replayed"),
    [
        ({"method": "cla-e"}, 1, 20),
        ({"method": "replay", "buffer": "none"}, 3, 20),
        ({"method": "replay", "buffer": "cosine", "mode": "buffer-only"}, 1, 30),
        ({"method": "lump"}, 3, 10),
        ({"method": "ssocl", "set": "head_widths=[8]"}, 0.1, 30),
        ({"method": "cla-r", "protocol": "cla-high"}, 3, 128),
    ],
)
def test_the_protocol_spends_its_cost(options, rehearsals, replayed, folder, tmp_path):
    options = {"protocol": "cla", "backbone": "fastnet-small", "probe": "knn"} | options
    result = ssocl("run", data=folder, out=tmp_path, experiences=2, max_batches=4, **options)
    settings = result["settings"]
    assert (settings["rehearsals"], settings["replay_size"]) == (rehearsals, replayed)
    assert settings["train_mb_size"] == 10 and settings["mem_size"] in (0, 2000)
    if options["method"] == "cla-e":
        assert result["backward_passes"] == 2 * (10 + 20 + 30 + 30)


def test_the_protocols_final_and_average_accuracy(folder, tmp_path, capsys):
    options = {"method": "replay", "protocol": "cla", "data": folder, "backbone": "fastnet-small"}
    result = ssocl("run", out=tmp_path / "a", **options)
    _, *after = result["curve"]
    assert (result["images"], result["bank_size"], result["settings"]["probe"]) == (
        108,
        108,
        "linear",
    )
    assert len(after) == 10 and result["top1"] == after[-1]["top1"]
    assert result["top1_mean"] == pytest.approx(np.mean([p["top1"] for p in after]), abs=1e-3)
    assert "on average" in capsys.readouterr().out
    assert ssocl("run", out=tmp_path / "a", **options) == result
    assert "does not apply" in refusal(
        capsys, "run", out=tmp_path / "b", **options | {"method": "slda"}
    )
