import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import differences

from avalanche_ssocl.buffers import BUFFERS, ClassBalancedStore, CosineBuffer, cosine
from avalanche_ssocl.buffers.cosine import most_redundant
from avalanche_ssocl.buffers.psa import part_and_select
from avalanche_ssocl.buffers.rehearser import Rehearser
from avalanche_ssocl.buffers.repeats import RepeatFilter
from avalanche_ssocl.plugins import RehearsalPlugin


def brute_force(features, count):
    alive, removed = list(range(len(features))), []
    cosines = (features @ features.T).tolist()
    for _ in range(count):
        pairs = [(-cosines[i][j], i) for i in alive for j in alive if i < j]
        removed.append(min(pairs)[1])
        alive.remove(removed[-1])
    return removed


@pytest.mark.parametrize("seed", range(10))
def test_eviction_equals_brute_force(seed):
    torch.manual_seed(seed)
    features = F.normalize(torch.randn(40, 2 + seed))
    features[torch.randint(40, (8,))] = torch.eye(2 + seed)[0]
    for count in (1, 15, 39):
        assert most_redundant(features, count).tolist() == brute_force(features, count)


def test_features_are_moving_averages_and_newcomers_are_protected():
    buffer = CosineBuffer(4)
    buffer.add([torch.arange(4)])
    buffer.record(torch.arange(4), torch.tensor([[2.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0.1]]))
    buffer.record(torch.tensor([0]), torch.tensor([[0.0, 5, 0]]))
    torch.testing.assert_close(buffer.column("feature")[0], torch.tensor([0.5, 0.5, 0]).sqrt())
    buffer.add([torch.tensor([4])])
    buffer.evict(embed=None)
    assert sorted(buffer.images.tolist()) == [1, 2, 3, 4]


def test_cosine_buffer_does_not_turn_into_fifo_at_one_rehearsal():
    plugin = RehearsalPlugin("cosine", rehearsals=1, mem_size=200)
    for centre in torch.eye(10, 32).repeat_interleave(20, dim=0):
        for (drawn,) in plugin.rehearse([centre + 0.05 * torch.randn(20, 32)], 20, F.normalize):
            plugin.record(drawn)
    assert plugin.store.images[:, :10].argmax(1).unique().numel() == 10


@pytest.mark.parametrize("name", BUFFERS)
def test_every_buffer_keeps_distinct_whole_items_within_capacity(name):
    buffer, items = BUFFERS[name](20), torch.randn(200, 6)
    for rows in torch.arange(200).split([1, 7, 50, 12, 100, 30]):
        buffer.add([items[rows], rows])
        buffer.evict(F.normalize)
        assert len(buffer) == min(20, buffer.seen) == len(buffer.ids.unique())
        assert buffer.images.equal(items[buffer.ids]) and buffer[:][1].equal(buffer.ids)
    restored = BUFFERS[name](20)
    restored.load_state_dict(buffer.state_dict())
    for each in (buffer, restored):
        torch.manual_seed(1)
        each.add([items[:9] + 1, torch.arange(9)])
        each.evict(F.normalize)
    assert not differences(buffer.state_dict(), restored.state_dict())


def test_ages_tell_fifo_random_and_reservoir_apart():
    means = {}
    for name in ("fifo", "random", "reservoir"):
        buffer = BUFFERS[name](500)
        for rows in torch.arange(10_000).split(100):
            buffer.add([rows])
            buffer.evict(embed=None)
        means[name] = buffer.images.double().mean()
    assert means["fifo"] == 9749.5
    assert means["random"] == pytest.approx(9450, abs=100)
    assert means["reservoir"] == pytest.approx(5000, abs=400)


def literal_psa(points, count):
    boxes = [list(range(len(points)))]
    while len(boxes) < count:
        box = max(boxes, key=lambda b: np.ptp(points[b], axis=0).max())
        axis = np.ptp(points[box], axis=0).argmax()
        middle = (points[box, axis].min() + points[box, axis].max()) / 2
        boxes.remove(box)
        boxes += [[i for i in box if (points[i, axis] <= middle) == side] for side in (True, False)]
    centres = [(points[b].min(0) + points[b].max(0)) / 2 for b in boxes]
    return {
        box[np.square(points[box] - centre).sum(1).round(9).argmin()]
        for box, centre in zip(boxes, centres, strict=True)
    }


def test_part_and_select_equals_the_description_and_survives_duplicates():
    points = torch.randn(80, 5, dtype=torch.float64)
    assert set(part_and_select(points, 30).tolist()) == literal_psa(points.numpy(), 30)
    assert len(part_and_select(torch.zeros(20, 3), 15).unique()) == 15


def test_balanced_store_drops_from_the_largest_class():
    store, counts = ClassBalancedStore(30, seed=0), [0] * 4
    for index, class_ in enumerate([0] * 50 + [1] * 40 + [2, 3, 0] * 20):
        store.add(np.array([class_, index]), class_)
        counts[class_] += 1
        if sum(counts) > 30:
            counts[counts.index(max(counts))] -= 1
        rows = store.rows[: len(store)]
        assert np.bincount(rows[:, 0], minlength=4).tolist() == counts
        assert (rows[:, 0] == store.classes[: len(store)]).all()
        assert len(set(rows[:, 1])) == len(store)
    assert len(set(store.draw(100))) == 30
    assert not differences(store.state_dict(), copy.deepcopy(store).state_dict())


@pytest.mark.parametrize(("rows", "panel"), [(1, 60), (7, 3), (59, 60), (60, 1), (60, 16)])
def test_eviction_is_the_same_in_blocks(rows, panel, monkeypatch):
    features = torch.nn.functional.normalize(torch.randn(60, 5))
    whole = cosine.most_redundant(features, 40)
    monkeypatch.setattr(cosine, "_BLOCK_VALUES", 60 * rows)
    monkeypatch.setattr(cosine, "_PANEL_ROWS", panel)
    assert cosine.most_redundant(features, 40).equal(whole)


@pytest.mark.parametrize(("known", "embedded"), [(3, [5]), (4, []), (8, [])])
def test_images_are_embedded_only_if_fewer_than_twice_the_excess_have_features(known, embedded):
    buffer, asked = CosineBuffer(6), []
    buffer.add([torch.randn(8, 5)])
    buffer.record(torch.arange(known), buffer.images[:known])
    buffer.evict(lambda images: asked.append(len(images)) or images)
    assert asked == embedded


def test_new_images_take_turns_in_a_random_order():
    rehearser = Rehearser(BUFFERS["fifo"](50), 4, 0, "stream+replay", fresh=5)
    drawn = torch.cat([x for (x,) in rehearser.rehearse([torch.arange(20)], 20, None)]).tolist()
    assert sorted(drawn) == list(range(20)) != drawn


def test_only_the_images_just_before_an_update_wait_for_it():
    store = BUFFERS["reservoir"](40)
    rehearser = Rehearser(store, 1, 0, "stream+replay", fresh=4, per_images=100)
    waiting, updates = [], {}
    for image in range(202):
        for (drawn,) in rehearser.rehearse([torch.tensor([image])], 1, None):
            updates[image] = drawn
        waiting.append(rehearser.waiting)
        assert len(store) <= 40 and rehearser.batches == image + 1
    assert list(updates) == [0, 100, 200] and updates[200].min() >= 193
    assert waiting[101:] == [0] * 92 + [1, 2, 3, 4, 5, 6, 7] + [0, 0]


def test_a_change_in_the_last_partial_cell_is_no_repeat():
    images = torch.zeros(2, 3, 18, 18, dtype=torch.uint8)
    images[1, :, 16:, 16:] = 255
    assert RepeatFilter().are_new(images).all()


def test_a_balanced_store_takes_classes_in_any_order():
    store = ClassBalancedStore(5, seed=0)
    store.add(np.zeros(1), 2)
    assert store.counts.tolist() == [0, 0, 1]
