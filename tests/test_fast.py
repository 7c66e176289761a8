"""The parts of the fast recipe: neighbours in the stream, pacing by images, and repeats."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import differences, experiences, ssocl, tiny, tiny_net, write_image

from avalanche_ssocl import FastSSOCLStrategy, live_stream, load_encoder, save_encoder
from avalanche_ssocl.buffers import BUFFERS, Rehearser, ReservoirBuffer
from avalanche_ssocl.buffers.repeats import RepeatFilter
from avalanche_ssocl.losses import MCCLoss, NeighbourLoss
from avalanche_ssocl.models import Encoder, FastNet
from avalanche_ssocl.models.readout import HalvesReadout, Readout
from avalanche_ssocl.runtime.seeding import seeded
from avalanche_ssocl.streams import synthetic_data
from avalanche_ssocl.testing import learned


def frames(count):
    return torch.randint(256, (count, 3, 16, 16), dtype=torch.uint8)


def fast(**options):
    return tiny("FastSSOCLStrategy", **{"rehearsals": None, "mem_size": 80} | options)


def literal_neighbour_loss(z, arrivals):
    z = F.normalize(z, dim=2)
    means, total = F.normalize(z.mean(dim=0)), 0
    for i, place in enumerate(arrivals):
        others = [j for j in range(len(arrivals)) if j != i]
        weights = [1 / (1 + ((arrivals[j] - place) / 100) ** 2) for j in others]
        for view in z[:, i]:
            odds = [math.exp(view @ means[j] / 0.18) for j in others]
            for weight, odd in zip(weights, odds, strict=True):
                total -= weight / max(sum(weights), 0.5) * math.log(odd / sum(odds))
    return total / (z.shape[0] * z.shape[1])


@pytest.mark.parametrize("start", [0, 10**9])
def test_the_neighbour_loss_is_its_formula(start):
    z, arrivals = torch.randn(3, 6, 5), torch.tensor([7, 0, 900, 950, 40, 5000]) + start
    expected = literal_neighbour_loss(z, arrivals.tolist())
    assert NeighbourLoss()(z, arrivals).item() == pytest.approx(expected, rel=1e-5)
    assert NeighbourLoss()(z[:, :1], arrivals[:1]) == 0


def test_the_objective_adds_it_to_mcc_on_the_other_half_of_the_head():
    objective = fast(image_size=16, n_views=3).objective
    images, arrivals = frames(6), torch.arange(6) * 70
    with seeded(0):
        z = objective.projections(images).detach()
    with seeded(0):
        loss = objective(images, arrivals).loss
    expected = (
        MCCLoss(0.18)(z[..., :128]) + literal_neighbour_loss(z[..., 128:], arrivals.tolist()) / 2
    )
    assert z.shape[2] == 256 and loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_objective_is_told_when_each_image_arrived():
    images, strategy, checked = frames(200), fast(train_mb_size=50), []
    strategy.build(16).register_forward_pre_hook(
        lambda _, inputs: checked.append(inputs[0].equal(images[inputs[1]]))
    )
    strategy.train(live_stream(images, batch_size=50))
    assert checked == [True] * 6 and strategy.rehearsal.in_pairs
    assert not fast(image_size=16, neighbour_weight=0).rehearsal.in_pairs


def test_pairs_are_neighbours_in_the_buffer_and_every_image_has_its_chance():
    store = ReservoirBuffer(21)
    store.add([torch.arange(300)])
    store.evict()
    rank = {int(place): order for order, place in enumerate(store.ids.argsort())}
    rehearser, pairs = Rehearser(store, 200, 6, "buffer-only", None, in_pairs=True), set()
    for _ in rehearser.rehearse([torch.arange(0)], 1, None):
        ranks = [rank[place] for place in rehearser.drawn.tolist()]
        assert len(set(ranks)) == 6
        pairs.add((ranks[0], (ranks[1] - ranks[0]) % 21))
    assert {first for first, step in pairs if step == 1} == set(range(21))
    assert sum(step != 1 for _, step in pairs) < 20  # An odd image out leads now and then.


@pytest.mark.parametrize("buffer", ["reservoir", "fifo", "cosine"])
@pytest.mark.parametrize("batch", [1, 3, 10, 100])
def test_small_batches_wait_inside_the_buffers_capacity(buffer, batch):
    store, updates = BUFFERS[buffer](80), 0
    rehearser = Rehearser(store, 4, 42, "stream+replay", 14, per_images=100)
    for numbers in torch.arange(600.0).split(batch):
        for (drawn,) in rehearser.rehearse([numbers], batch, lambda x: torch.rand(len(x), 4)):
            updates += 1
            if numbers[0] >= 100:
                assert len(set(drawn.tolist())) == 56 and rehearser.n_stream == 14
                assert drawn[:14].min() >= numbers[0] - 28 and drawn[:14].min() > drawn[14:].max()
        assert len(store) <= 80
    assert updates == 24


@pytest.mark.parametrize(("batch", "train_mb_size"), [(1, 1), (1, 100), (10, 10), (300, 300)])
def test_the_cost_follows_the_images_and_not_the_batches(batch, train_mb_size):
    strategy = fast(train_mb_size=train_mb_size)
    strategy.train(live_stream(frames(300), batch_size=batch))
    assert strategy.clock.train_iterations == 9
    assert strategy.settings["rehearsals"] == pytest.approx(0.03 * train_mb_size)


def test_waiting_images_and_known_scenes_survive_a_checkpoint():
    images = frames(120)
    images[::3] = images[0]
    unbroken, resumed = fast(train_mb_size=1), fast(train_mb_size=1)
    unbroken.train(live_stream(images[:80], batch_size=1))
    assert unbroken.rehearsal.waiting
    resumed.load_state_dict(unbroken.state_dict() | learned(unbroken))
    for strategy in (unbroken, resumed):
        strategy.train(live_stream(images[80:], batch_size=1))
    assert not differences(learned(unbroken), learned(resumed))


def test_continuing_with_other_batches_keeps_the_cost_of_an_image(tmp_path):
    options = {"data": "synthetic", "per_class": 10, "test_size": 20, "image_size": 16}
    first = ssocl(
        "run", method="ssocl-fast", backbone="fastnet-small", out=tmp_path / "a", **options
    )
    second = ssocl("run", continue_from=tmp_path / "a", batch_size=2, out=tmp_path / "b", **options)
    assert (first["updates"], second["updates"]) == (3, 6)


def noisy(image, count):
    return (image + 2 * torch.randn(count, *image.shape)).round().clamp(0, 255).byte()


def test_a_still_scene_repeats_until_something_small_enters_it():
    scene = synthetic_data(1, 1, 64).train.read().x[0]
    video = noisy(scene, 30)
    video[20:, :, 8:12, 8:12] = scene[:, 8:12, 8:12] + 128
    assert RepeatFilter().are_new(video).nonzero().flatten().tolist() == [0, 20]


def test_a_drifting_scene_becomes_new_and_dark_images_are_told_apart():
    fading = torch.arange(30, dtype=torch.uint8).view(30, 1, 1, 1).expand(-1, 3, 16, 16)
    assert RepeatFilter().are_new(fading).nonzero().flatten().tolist() == list(range(0, 30, 3))
    dark = synthetic_data(5, 1, 32).train.read().x // 20
    dark[..., :8, :8] = 255  # A lamp.
    assert RepeatFilter().are_new(dark).all()


def test_the_scene_that_keeps_returning_is_remembered_and_others_are_forgotten():
    images, repeats = frames(100), RepeatFilter()
    images[::10] = images[0]
    assert repeats.are_new(images).sum() == 91 and repeats.dropped == 9
    assert repeats.are_new(images[[0, 1]]).tolist() == [False, True]


def test_repeats_cost_no_update_and_no_memory_but_still_vote():
    images = noisy(synthetic_data(1, 1, 16).train.read().x[0], 1000)
    images[9::10] = frames(100)
    labels = (torch.arange(1000) % 10 == 9).long()
    strategy = fast(train_mb_size=100)
    strategy.train(experiences(images, labels), shuffle=False)
    assert strategy.clock.train_iterations == 4 and strategy.images == 1000
    summary = strategy.summary(["still", "new"])
    assert summary["repeated_images"] == 899 and summary["buffer_classes"]["still"] <= 1
    assert len(strategy.probe.sample) == 1000


def test_keep_leaves_sides_and_colours_alone():
    image = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
    image[:, 0] = torch.linspace(60, 160, 32)  # Red, and brighter on the right.

    def changed(keep):
        views = fast(image_size=32, keep=keep, n_views=100).objective.views(image)[0][:, 0]
        mirrored = views[..., 0].sum(dim=(1, 2)) > views[..., -1].sum(dim=(1, 2))
        recoloured = (views[:, 1] - views[:, 2]).abs().gt(1e-4) | (views[:, 0] <= views[:, 1])
        return bool(mirrored.any()), bool(recoloured.any())

    assert changed("neither") == (True, True) and changed("both") == (False, False)
    assert changed("sides") == (False, True) and changed("colours") == (True, False)
    with pytest.raises(ValueError, match="keep"):
        FastSSOCLStrategy(keep="shapes")


def test_the_readout_damps_what_differs_from_an_images_company():
    maps = [torch.rand(40, 2, 4, 4), torch.rand(40, 6, 4, 4)]
    cells = [maps[0][..., y : y + 2, x : x + 2] for y in range(3) for x in range(3)]
    grid = torch.stack([cell.square().mean(dim=(2, 3)).sqrt() for cell in cells], dim=2)
    whole = maps[1].square().mean(dim=(2, 3)).sqrt()
    pooled = torch.cat([F.normalize(whole), F.normalize(grid.flatten(1))], dim=1)
    spread = torch.stack([pooled[i] - pooled[max(i - 5, 0) : i + 6].mean(0) for i in range(40)])
    values, vectors = torch.linalg.eigh(spread.T @ spread)
    gains = (4 * values / (values.sum() / 40) + 1) ** -0.35
    readout = Readout(24)
    readout.fit(Readout.pool(maps))
    expected = (pooled - pooled.mean(0)) @ (vectors * gains) @ vectors.T
    torch.testing.assert_close(readout(maps), expected)


def test_the_readout_is_fitted_in_the_order_of_arrival():
    strategy = fast(train_mb_size=100, readout=True)
    strategy.train(live_stream(frames(300)))
    encoder, store = strategy.encoder, strategy.rehearsal.store
    expected = Readout(encoder.width)
    with torch.no_grad():
        expected.fit(Readout.pool(encoder.feature_maps(store.images[store.ids.argsort()])))
    encoder.update_readout()
    torch.testing.assert_close(encoder.readout.gains, expected.gains)


def test_a_readout_is_at_most_2048_wide():
    assert Encoder(FastNet(), 32).add_readout().width == 2040
    assert Readout.pool([torch.rand(2, 9, 4, 4), torch.rand(2, 2048, 4, 4)]).shape[1] == 2048


def test_an_encoder_keeps_the_form_of_its_readout(tmp_path):
    encoder = Encoder(tiny_net(), 16)
    encoder.add_readout(HalvesReadout)
    save_encoder(encoder, tmp_path)
    strategy = fast(model=load_encoder(tmp_path, tiny_net()))
    assert type(strategy.encoder.readout) is HalvesReadout


def test_fastnet_can_be_sliced():
    network, x = FastNet(4).eval(), torch.rand(2, 3, 16, 16)
    assert network[4:](network[:4](x)).equal(network(x))


@pytest.mark.parametrize("size", [128, 224])
def test_fastnet_sees_texture_that_averaging_would_remove(size):
    period = size // 56  # Stripes that are too fine for an image of 64 px.
    stripes = (torch.arange(size) % period < period / 2).float().expand(1, 3, size, size)
    images = torch.cat([stripes, torch.full_like(stripes, 0.5)])
    striped, grey = FastNet(4, stride=period).eval()(images)
    torch.testing.assert_close(striped, grey)
    network = FastNet.for_size(size, 4).eval()
    striped, grey = network(images)
    assert (striped - grey).norm() > 0.1 * grey.norm()
    assert network[:2](images).shape[2:] == (size // period,) * 2


@pytest.mark.parametrize("form", [{"stride": 2}, {"detail": True}])
def test_weights_for_large_images_keep_the_form_that_they_were_learned_in(form, tmp_path):
    images = torch.rand(2, 3, 128, 128)
    stored = Encoder(FastNet(4, **form), 128).eval()
    resumed = Encoder(FastNet.for_size(128, 4), 128).eval()
    resumed.load_state_dict(stored.state_dict())
    resumed.backbone.load_state_dict({}, strict=False)  # As for REMIND's trained layers.
    save_encoder(resumed, tmp_path)
    for encoder in (resumed, load_encoder(tmp_path)):
        torch.testing.assert_close(encoder(images), stored(images))


def test_a_run_counts_its_repeats_and_scores_itself_without_them(tmp_path, capsys):
    scenes = synthetic_data(1, 1, 16).train.read().x
    for index, frame in enumerate([*noisy(scenes[0], 30), *scenes[1:4]]):
        write_image(tmp_path / f"frames/{index}.png", frame)
    options = {"method": "ssocl-fast", "backbone": "fastnet-small", "data": tmp_path / "frames"}
    result = ssocl("run", out=tmp_path / "out", set="keep=sides", **options)
    assert "29 images repeated" in capsys.readouterr().out
    assert result["effective_rank"] <= 4 and result["view_match"] % 25 == 0
