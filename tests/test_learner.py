"""The learner's parts, on any method, and what they leave alone."""

import copy
import inspect
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import LABEL_FREE, differences, experiences, tiny, tiny_net
from lightly.loss import NegativeCosineSimilarity, NTXentLoss, VICRegLoss
from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead
from test_objectives import assert_follows
from test_strategies import Poison, noise
from torch import nn

import avalanche_ssocl
from avalanche_ssocl import FastSSOCLStrategy, MinRedStrategy, SSOCLStrategy, testing
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.objectives import MoCo, MultiCrop, SwAV, TwoViews
from avalanche_ssocl.views import BatchedViews, Recipe


def byol(encoder, views):
    head, predictor = BYOLProjectionHead(encoder.dim, 32, 8), BYOLPredictionHead(8, 32, 8)
    return TwoViews(encoder, views, NegativeCosineSimilarity(), head, predictor, 0.9)


def parts(count=2):
    return Encoder(tiny_net(), 16), BatchedViews([Recipe(count, 16)])


@pytest.mark.parametrize("loss", [VICRegLoss(), NTXentLoss()])
def test_lightlys_losses_get_raw_projections(loss):
    def separately(twin, views):
        return loss(*(twin.head(twin.encoder.encode(view)) for view in views))

    def in_pairs(twin, views):
        a, b, c = twin.head(twin.encoder.encode(torch.cat(views))).chunk(3)
        return 2 * (loss(a, b) + loss(a, c) + loss(b, c)) / 3

    assert_follows(TwoViews(*parts(), loss, nn.Linear(16, 8)), separately)
    assert_follows(MultiCrop(*parts(3), {"it": (2, loss)}, head=nn.Linear(16, 8)), in_pairs)


def test_lightlys_memory_bank_is_resumed():
    def moco(encoder, views):
        loss = NTXentLoss(memory_bank_size=(32, 8))
        return TwoViews(encoder, views, loss, nn.Linear(16, 8), teacher_momentum=0.9)

    testing.check_it_resumes_exactly(testing.maker(MinRedStrategy, objective=moco))


def test_a_loss_of_ones_own_gets_raw_projections():
    class Length(nn.Module):
        def forward(self, z):
            return z.norm(dim=2).mean()

    def literal(twin, views):
        return twin.head(twin.encoder.encode(torch.cat(views))).norm(dim=1).mean()

    assert_follows(MultiCrop(*parts(), {"length": (1, Length())}, widths=(8,)), literal)


def test_byol_equals_the_formula_and_its_teacher_trails():
    objective = byol(*parts())
    weight = objective.encoder.backbone[0][0].weight
    start = weight.detach().clone()
    weight.data += torch.randn_like(weight)
    objective.after_step()
    torch.testing.assert_close(
        objective.teacher.encoder.backbone[0][0].weight, 0.9 * start + 0.1 * weight
    )

    def literal(twin, views):
        p = [twin.predictor(twin.head(twin.encoder.encode(view))) for view in views]
        t = [twin.teacher.head(twin.teacher.encoder.encode(view)) for view in views]
        return -(F.cosine_similarity(p[0], t[1]) + F.cosine_similarity(p[1], t[0])).mean() / 2

    assert_follows(objective, literal)


@pytest.mark.parametrize("objective", [byol, partial(MoCo, queue_size=8), SwAV])
def test_a_refused_update_moves_no_teacher_or_average(objective):
    poison = Poison()
    model = nn.Sequential(*tiny_net(), poison)
    strategy = tiny(model=model, objective=objective, average_decay=0.9, mem_size=99)
    strategy.train(experiences(noise(20)))
    before, poison.active = copy.deepcopy(strategy.learner.state_dict()), True
    strategy.train(experiences(noise(20)))
    changed = differences(before, strategy.learner.state_dict())
    changed = [name for name in changed if "prototypes" not in name]  # They are only rescaled.
    assert changed == ["/guard/skipped", "/guard/in_a_row", "/updates", "/backward_passes"]


@pytest.mark.parametrize("name", LABEL_FREE)
def test_reading_a_property_builds_and_fits_nothing(name):
    strategy = tiny(name, readout=True)
    assert not hasattr(strategy, "embed") and strategy.learner is None
    with pytest.raises(ValueError, match="pass image_size"):
        strategy.embed(noise(1))
    strategy.train(experiences(noise(20)))
    assert hasattr(strategy, "embed") and not strategy.encoder.readout.gains.any()
    strategy.embed(noise(1))
    assert strategy.encoder.readout.gains.any()


@pytest.mark.parametrize("kind", [torch.optim.Adam, partial(torch.optim.SGD, momentum=0.9)])
def test_a_users_optimiser_trains_our_heads_and_never_keeps_them(kind):
    def make():
        model = tiny_net()
        return tiny(model=model, optimizer=kind(model.named_parameters(), lr=0.01), image_size=16)

    ours, resumed, stream = make(), make(), experiences(noise(20))
    head = copy.deepcopy(ours.objective.head.state_dict())
    ours.train(stream)
    (group,) = ours.optimizer.param_groups
    assert len(group["params"]) == len(group["param_names"]) == len(ours.optimizer.state) == 8
    assert "/layers.0.weight" in differences(head, ours.objective.head.state_dict())
    resumed.load_state_dict(copy.deepcopy(ours.state_dict()))
    assert len(ours.state_dict()["optimizer"]["state"]) == 8 + 10
    for strategy in (ours, resumed):
        strategy.train(stream)
    assert not differences(ours.learner.state_dict(), resumed.learner.state_dict())


@pytest.mark.parametrize("size", [None, 16])
def test_an_optimiser_that_is_set_later_is_the_one_that_steps(size):
    strategy = tiny(image_size=size)
    strategy.optimizer = torch.optim.SGD(strategy.model.parameters(), lr=0)
    strategy.train(experiences(noise(10)))
    assert not differences(list(tiny_net().parameters()), list(strategy.model.parameters()))


@pytest.mark.filterwarnings("error")
def test_none_keeps_its_meaning_for_a_methods_own_argument():
    class Mine(FastSSOCLStrategy):
        def __init__(self, teacher=0.9, **shared):
            super().__init__(**shared)
            self.teacher = teacher

    assert Mine(teacher=None).teacher is Mine(None).settings["teacher"] is None


def test_an_encoder_keeps_its_own_settings():
    encoder = Encoder(tiny_net(), 16)
    encoder.pretrained = True
    before = {k: v for k, v in vars(encoder).items() if isinstance(v, int | tuple)}
    tiny("FastSSOCLStrategy", model=encoder, image_size=24, readout=True).train(
        experiences(noise(9))
    )
    assert before.items() <= vars(encoder).items() and encoder.readout is None
    assert encoder.backbone[0][1].training


@pytest.mark.parametrize("average", [0, 0.9])
@pytest.mark.parametrize("backbone", ["convolutional", "transformer"])
def test_any_method_and_backbone_can_have_the_readout(backbone, average, tmp_path):
    def network():
        if backbone == "convolutional":
            return tiny_net()
        return timm.models.VisionTransformer(16, 8, embed_dim=24, depth=1, num_heads=2)

    strategy = tiny("MinRedStrategy", model=network(), readout=True, average_decay=average)
    strategy.train(experiences(noise(30)))
    avalanche_ssocl.save_encoder(strategy.encoder, tmp_path)
    stored = strategy.rehearsal.store.images
    features = avalanche_ssocl.load_encoder(tmp_path, network())(stored)
    assert features.shape == (25, 16 + 9 * 8 if backbone == "convolutional" else 24)
    assert features.mean(dim=0).abs().max() < 1e-5 < features.std(dim=0).max()
    torch.testing.assert_close(features, strategy.embed(stored))
    assert strategy.objective.encoder.readout is None


def test_any_method_can_be_gentle():
    strategy = tiny("SCALEStrategy", gentle=True, head_lr=0.5)
    strategy.train(experiences(noise(20)))
    moved = differences(tiny_net().state_dict(), strategy.model.state_dict())
    assert moved == ["/1.1.weight", "/1.1.bias"]
    assert [group["lr"] for group in strategy.optimizer.param_groups] == [0.03, 0.5]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("SSOCLStrategy", {"n_views": 3, "replay_size": 4}, 3 * (4 + 4) * 2),
        ("SCALEStrategy", {}, 2 * (10 + 20) * 2),  # Its teacher's views do not count.
        ("SCALEStrategy", {"replay_size": 0}, 2 * (10 + 10) * 2),
    ],
)
def test_backward_passes_are_counted(name, options, expected):
    strategy = tiny(name, **options)
    strategy.train(experiences(noise(20)))
    assert strategy.learner.backward_passes == expected


def test_signatures_show_the_defaults_that_run():
    shown = {k: p.default for k, p in inspect.signature(SSOCLStrategy.__init__).parameters.items()}
    papers = {"rehearsals": 3, "n_views": 20, "temperature": 0.07, "weight": 200}
    papers |= {"buffer_momentum": 0.5, "lr": 0.01, "mem_size": 1024}
    assert shown.items() >= papers.items()
    assert SSOCLStrategy(rehearsals=None, lr=None).settings.items() >= papers.items()
    fast = FastSSOCLStrategy(image_size=16, backbone="fastnet-small").settings
    assert [fast[key] for key in ("lr", "replay_size", "fresh", "readout")] == [0.016, 54, 20, True]


def test_settings_reach_their_parts():
    strategy = tiny(temperature=0.3, weight=7, eps_squared=0.4, buffer_momentum=0.8, image_size=16)
    losses = strategy.objective.losses
    assert (losses["mcc"].temperature, losses["tcr"].eps_squared) == (0.3, 0.4)
    assert (strategy.objective.weights["mcc"], strategy.rehearsal.store.momentum) == (7, 0.8)


def test_a_state_keeps_the_defaults_that_it_began_with():
    """MinRed's heads were narrower in 0.1.0, whose states hold no settings."""
    shape = {"head_width": 512, "predictor_width": 128, "blur_p": 0.5}
    options = {"rehearsals": 1, "train_mb_size": 10, "evaluator": None, "seed": 0}
    old, stream = MinRedStrategy(model=tiny_net(), **shape, **options), experiences(noise(10))
    old.train(stream)
    state = copy.deepcopy(old.state_dict())
    old.train(stream)
    for stored in (state, {key: value for key, value in state.items() if key != "settings"}):
        new = MinRedStrategy(model=tiny_net(), **options)
        new.load_state_dict(stored)
        new.train(stream)
        assert not differences(old.objective.state_dict(), new.objective.state_dict())
