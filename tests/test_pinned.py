"""What the formula tests leave free: features for buffers, later steps, heads and defaults."""

import math
import re
from pathlib import Path

import pytest
import torch
from helpers import tiny, tiny_net
from test_losses import unit
from torch import nn

import avalanche_ssocl
from avalanche_ssocl import objectives
from avalanche_ssocl.losses import MCCLoss, SimCLRLoss, TCRLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives.base import mlp
from avalanche_ssocl.views import BatchedViews, Recipe, recipes

MANUAL = (Path(__file__).parents[1] / "docs/methods.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `[\w-]+` \| `(\w+)` \| [^|]+ \| (\w+) \| (\d+) \| (\d+) \|", MANUAL, re.M)


def make(kind, *arguments, views=None, **options):
    """An objective whose views do not change, and its six images."""
    views = BatchedViews(views or [Recipe(2, 16)])
    objective = kind(Encoder(tiny_net(), 16), views, *arguments, **options)
    images = torch.randint(256, (6, 3, 16, 16), dtype=torch.uint8)
    groups = objective.render(images)
    objective.render = lambda given, *_: [group[:, : len(given)] for group in groups]
    return objective, images


def outputs_of(module):
    """A list that gains each output of ``module``."""
    seen = []
    module.register_forward_hook(lambda _, __, output: seen.append(output.detach()))
    return seen


def linear_layers(head):
    return [layer for layer in head.modules() if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize(
    ("kind", "options", "each_view"),
    [
        (objectives.MultiCrop, {"widths": (32, 16)}, unit),
        (objectives.SwAV, {}, unit),
        (objectives.SCALE, {}, unit),
        (objectives.BarlowTwins, {"width": 16}, unit),
        (objectives.SimSiam, {}, lambda z: z),
    ],
)
def test_a_buffer_gets_each_images_mean_direction(kind, options, each_view):
    objective, images = make(kind, **options)
    seen = outputs_of(objective.head)
    features = objective(images).features
    first, second = each_view(torch.cat(seen)[:12]).split(6)
    torch.testing.assert_close(features, unit(first + second))
    assert not features.requires_grad


def test_supervised_training_averages_over_crops():
    objective, images = make(objectives.Supervised, 3)
    labels, h = torch.arange(6) % 3, objective.encode(objective.render(images), 6)
    loss, features, _ = objective(images, labels)
    chances = objective.head(h).softmax(dim=2)
    expected = -sum(chances[v, i, labels[i]].log() for v in range(2) for i in range(6)) / 12
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(features, unit(h[0] + h[1]))


def test_multicrop_takes_a_head_and_has_the_papers_terms():
    head = nn.Linear(16, 5)
    objective, images = make(objectives.MultiCrop, head=head)
    z = head(objective.encode(objective.render(images), 6))
    torch.testing.assert_close(objective(images).loss, 200 * MCCLoss()(z) + TCRLoss()(z))


def test_scale_keeps_the_forgetting_weight_of_its_first_step():
    objective, images = make(objectives.SCALE)
    first = objective(images).terms
    weight = 0.15 * first["contrastive"] / first["forgetting"]
    loss, _, later = objective(images[:4])
    assert not weight.isclose(0.15 * later["contrastive"] / later["forgetting"], rtol=0.01)
    torch.testing.assert_close(loss, later["contrastive"] + weight * later["forgetting"])


def test_swav_uses_its_queue_once_it_is_full():
    objective, images = make(objectives.SwAV, views=recipes.swav(16), queue_size=12, queue_start=1)
    losses, counts = [], []
    for _ in range(4):
        queue = objective.queue.copy_(unit(torch.randn(2, 12, 128))).clone()
        seen = outputs_of(objective.head)
        losses.append(objective(images).loss)
        objective.after_step()
        counts.append(objective.get_extra_state())
    assert counts == [(1, 0), (2, 6), (3, 12), (4, 18)] and objective.prototypes.bias is None
    torch.testing.assert_close(losses[:3], losses[:1] * 3)
    z, prototypes = unit(seen[0]).view(8, 6, -1), objective.prototypes.weight.T
    torch.testing.assert_close(objective.queue, torch.cat([z[:2], queue[:, :6]], dim=1))
    scores, queued = list(z @ prototypes), list(queue @ prototypes)
    torch.testing.assert_close(losses[3], objective.criterion(scores[:2], scores[2:], queued)[0])


class Lopsided(nn.Module):
    def forward(self, left, right):
        return (left.square() * right).sum()


def test_two_views_compares_once_and_with_a_teacher_both_ways():
    alone, images = make(objectives.TwoViews, Lopsided(), nn.Linear(16, 5))
    z = alone.projections(alone.render(images), 6)
    torch.testing.assert_close(alone(images).loss, Lopsided()(z[0], z[1]))
    z = alone.projections(alone.render(images[:1]), 1)
    torch.testing.assert_close(alone(images[:1]).loss, 2 * Lopsided()(z[0], z[1]))

    taught, images = make(objectives.TwoViews, Lopsided(), nn.Linear(16, 5), teacher_momentum=1)
    targets = taught.projections(taught.render(images), 6).detach()
    taught.head.weight.data *= 2
    z = taught.projections(taught.render(images), 6)
    both = Lopsided()(z[0], targets[1]) + Lopsided()(z[1], targets[0])
    torch.testing.assert_close(taught(images).loss, both / 2)
    assert not any(weight.requires_grad for weight in taught.teacher.parameters())


def test_heads_have_their_widths_and_biases():
    assert all(layer.bias is not None for layer in linear_layers(mlp([4, 5, 6])))
    barlow, _ = make(objectives.BarlowTwins, width=8)
    assert [layer.bias for layer in linear_layers(barlow.head)] == [None] * 3
    for widths, expected in (({}, [1024, 256]), ({"head_widths": (7, 6, 5)}, [7, 6, 10])):
        head = tiny("FastSSOCLStrategy", **widths).build(16).head
        assert [layer.out_features for layer in linear_layers(head)] == expected


def test_the_manuals_table_has_the_defaults_that_run():
    assert len(ROWS) == 9
    for name, buffer, rehearsals, views in ROWS:
        strategy = getattr(avalanche_ssocl, name)(model=tiny_net(), evaluator=None)
        made = strategy.build(16).render(torch.zeros(1, 3, 16, 16, dtype=torch.uint8))
        found = strategy.settings["buffer"], strategy.rehearsal.rehearsals, sum(map(len, made))
        assert found == (buffer.lower(), int(rehearsals), int(views)), name


def test_simsiam_alone_makes_one_update_and_the_fast_recipe_takes_74_images():
    assert avalanche_ssocl.SimSiamStrategy(evaluator=None).rehearsal.rehearsals == 1
    assert avalanche_ssocl.FastSSOCLStrategy(evaluator=None).rehearsal.update_sizes(100) == (20, 54)


@pytest.mark.parametrize(("size", "view"), [(27, 27), (28, 14), (64, 32)])
def test_the_fast_recipes_views_are_half_size_unless_tiny(size, view):
    (recipe,) = tiny("FastSSOCLStrategy").make_recipes(Encoder(tiny_net(), size))
    assert recipe.size == view


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        (64, {}, (3, 32, (0.2, 1.0))),
        (64, {"patches": True}, (7, 20, (0.04, 0.3))),
        (32, {"patches": True}, (7, 14, (0.04, 0.3))),
        (128, {"patches": True, "n_views": 3}, (3, 40, (0.04, 0.3))),
    ],
)
def test_patches_are_more_and_smaller_views(size, options, expected):
    first, resumed = (
        avalanche_ssocl.FastSSOCLStrategy(backbone="fastnet-small", evaluator=None, **given)
        for given in (options, {})
    )
    first.build(size)
    resumed.load_state_dict(first.state_dict())
    for strategy in (first, resumed):
        (recipe,) = strategy.make_recipes(strategy.encoder)
        assert (recipe.count, recipe.size, recipe.area) == expected
        assert strategy.settings["n_views"] == recipe.count


def test_replay_takes_a_rate():
    strategy = tiny("ReplayStrategy", lr=0.123)
    strategy.build(16)
    assert strategy.optimizer.param_groups[0]["lr"] == 0.123


@pytest.mark.parametrize(("options", "side"), [({}, 7), ({"plain_stem": False}, 3)])
def test_scale_keeps_the_large_stem_on_small_images(options, side):
    model = avalanche_ssocl.SCALEStrategy(evaluator=None, **options).make_model(32)
    stem = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    assert stem.kernel_size == (side, side)


def test_the_loss_of_noise_is_exact_for_perpendicular_crops():
    z = torch.eye(12).view(4, 3, 12)
    assert MCCLoss(0.5).of_noise(4, 3) == pytest.approx(MCCLoss(0.5)(z).item())
    assert MCCLoss(0.5).of_noise(4, 3) == pytest.approx(math.log(1 + 2 / math.e))


def test_numbers_that_break_a_formula_are_refused():
    for loss in (MCCLoss, SimCLRLoss, TCRLoss):
        with pytest.raises(ValueError, match="must be positive"):
            loss(0.0)
    with pytest.raises(ValueError, match="momentum"):
        objectives.MomentumTeacher(Encoder(tiny_net(), 16), nn.Identity(), 1.01)
    for shape in ((1, 4, 5), (2, 0, 5)):
        with pytest.raises(ValueError, match="views, batch, dim"):
            MCCLoss()(torch.ones(shape))
    assert SimCLRLoss().temperature == 0.5
