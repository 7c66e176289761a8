"""Each method's assembled objective, with its real defaults, against a literal formula."""

import copy
import warnings

import pytest
import torch
from helpers import QUICK, ssocl, tiny, tiny_net
from test_losses import literal_invariance, literal_mcc, unit

import avalanche_ssocl
from avalanche_ssocl import objectives
from avalanche_ssocl.experiments import run
from avalanche_ssocl.losses import ForgettingLoss, PseudoSupervisedLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.optim import LARS, Muon
from avalanche_ssocl.views import BatchedViews, PerImageViews, recipes


def default_objective(name):
    return getattr(avalanche_ssocl, name)(model=tiny_net(), seed=0, precision="float32").build(16)


def assert_follows(objective, literal):
    """``literal`` takes a copy of the objective and its views, and gives the loss."""
    images = torch.randint(256, (6, 3, 16, 16), dtype=torch.uint8)
    groups = objective.render(images)
    twin = copy.deepcopy(objective)
    objective.render = lambda *_: groups
    ours, expected = objective(images).loss, literal(twin, [view for g in groups for view in g])
    torch.testing.assert_close(ours, expected.float(), rtol=1e-3, atol=1e-5)
    pairs = ((ours, objective), (expected, twin))
    found, wanted = (
        torch.autograd.grad(loss, m.encoder.backbone[0][0].weight)[0] for loss, m in pairs
    )
    assert (found - wanted).norm() < 0.01 * wanted.norm()


def together(twin, views):
    """Unit projections of views that share their batch-norm statistics."""
    return unit(twin.head(twin.encoder.encode(torch.cat(views)))).view(len(views), 6, -1).double()


@pytest.mark.parametrize(
    ("name", "term"), [("SSOCLStrategy", literal_mcc), ("EMPSSLStrategy", literal_invariance)]
)
def test_two_hundred_times_the_term_plus_the_coding_rate(name, term):
    def literal(twin, views):
        z = together(twin, views)
        assert z.shape == (20, 6, 1024)
        rates = [torch.logdet(torch.eye(6) + 1024 / (0.2 * 6) * v @ v.T) / 2 for v in z]
        return 200 * term(z) - sum(rates) / 20

    assert_follows(default_objective(name), literal)


def test_the_fast_recipe():
    def literal(twin, views):
        z = unit(together(twin, views)[..., :128])  # test_fast.py has the head's other half.
        assert z.shape == (3, 6, 128)
        shares = (z @ unit(z.mean(dim=0)).T / 0.18).softmax(dim=2)
        return -sum(shares[i, j, j].log() for i in range(3) for j in range(6)) / 18

    assert_follows(default_objective("FastSSOCLStrategy"), literal)


def test_simsiam_predicts_the_other_view_and_stops_its_gradient():
    def literal(twin, views):
        z1, z2 = (twin.head(twin.encoder.encode(view)) for view in views)
        cosines = [
            (unit(twin.predictor(z)) * unit(other.detach())).sum(dim=1).mean()
            for z, other in ((z1, z2), (z2, z1))
        ]
        return -sum(cosines) / 2

    assert_follows(default_objective("MinRedStrategy"), literal)


def test_scale_weighs_forgetting_at_a_fixed_share_of_the_first_contrast():
    def literal(twin, views):
        h = torch.stack([twin.encoder.encode(view) for view in views])
        contrast = PseudoSupervisedLoss(0.1, 0.1)(twin.head(h), h, 6)
        past = twin.head(twin.teacher.eval().encode(views[0]))
        forgetting = ForgettingLoss(0.1, 0.01)(twin.head(h[0]), past)
        return contrast + (0.15 * contrast / forgetting).item() * forgetting

    assert_follows(default_objective("SCALEStrategy"), literal)


def test_barlow_twins():
    def literal(twin, views):
        z1, z2 = (twin.head(twin.encoder.encode(view)) for view in views)
        z1, z2 = ((z - z.mean(0)) / (z.var(0, unbiased=False) + 1e-5).sqrt() for z in (z1, z2))
        c, diagonal = z1.T @ z2 / 6, torch.eye(32, dtype=torch.bool)
        return (c[diagonal] - 1).square().sum() + 0.0051 * c[~diagonal].square().sum()

    views = BatchedViews(recipes.barlow_twins(16))
    assert_follows(objectives.BarlowTwins(Encoder(tiny_net(), 16), views, width=32), literal)


def test_swav():
    def assignments(scores):
        q = (scores.detach() / 0.03).exp()
        for _ in range(3):
            q = q / q.sum(dim=0)
            q = q / q.sum(dim=1, keepdim=True)
        return q

    def literal(twin, views):
        h = [twin.encoder.encode(torch.cat(same_size)) for same_size in (views[:2], views[2:])]
        scores = (unit(twin.head(torch.cat(h))) @ unit(twin.prototypes.weight).T).view(8, 6, -1)
        terms = [
            -(assignments(scores[large]) * (scores[other] / 0.1).log_softmax(dim=1)).sum(1).mean()
            for large in range(2)
            for other in range(8)
            if other != large
        ]
        return sum(terms) / 14

    views = BatchedViews(recipes.swav(16))
    assert_follows(objectives.SwAV(Encoder(tiny_net(), 16), views), literal)


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("SSOCLStrategy", LARS, {"lr": 0.01, "trust": 0.005, "clip": True, "weight_decay": 1e-4}),
        ("EMPSSLStrategy", LARS, {"lr": 0.01, "trust": 0.005, "clip": True, "momentum": 0.9}),
        ("MinRedStrategy", torch.optim.SGD, {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}),
        ("SCALEStrategy", torch.optim.SGD, {"lr": 0.03, "momentum": 0.9, "weight_decay": 1e-4}),
        ("FastSSOCLStrategy", Muon, {"lr": 0.016, "momentum": 0.85}),
    ],
)
def test_each_methods_optimiser(name, kind, settings):
    strategy = tiny(name)
    strategy.build(16)
    (group,) = strategy.optimizer.param_groups
    assert type(strategy.optimizer) is kind and {key: group[key] for key in settings} == settings


@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ({"method": "ssocl", "mcc_as_printed": True}, lambda o: o.losses["mcc"].as_printed),
        ({"augment": "lightly"}, lambda o: isinstance(o.views, PerImageViews)),
        ({"method": "scale", "order": "iid"}, lambda o: o.contrast.threshold == 0.3),
        ({"method": "scale"}, lambda o: o.contrast.threshold == 0.1),
    ],
)
def test_options_reach_the_objective(options, holds, folder, tmp_path, monkeypatch):
    made, make = [], run.StreamJob
    monkeypatch.setattr(run, "StreamJob", lambda *a: made.append(a[0]) or make(*a))
    ssocl("run", data=folder, out=tmp_path, max_batches=1, unlabelled=True, **QUICK | options)
    assert holds(made[0].objective)


@pytest.mark.parametrize(
    ("name", "views", "warns"),
    [
        ("SSOCLStrategy", 8, 1),
        ("SSOCLStrategy", 10, 0),
        ("EMPSSLStrategy", 2, 0),
        ("FastSSOCLStrategy", 3, 0),
    ],
)
def test_too_few_views_for_mcc_draw_a_warning(name, views, warns):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tiny(name, n_views=views).prepare(16)
    assert sum("pure noise" in str(warning.message) for warning in said) == warns
