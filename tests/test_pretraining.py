import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import differences, ssocl, tiny_net

from avalanche_ssocl import load_encoder, objectives, pretrain
from avalanche_ssocl.methods import PRETRAINING_METHODS
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.pretraining.methods import Budget
from avalanche_ssocl.pretraining.trainer import Trainer
from avalanche_ssocl.runtime.files import load_state
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.runtime.plugging import find
from avalanche_ssocl.views import BatchedViews, recipes


@pytest.mark.parametrize("method", PRETRAINING_METHODS)
def test_an_interrupted_run_ends_as_an_unbroken_one(method, shapes, tmp_path, monkeypatch):
    def run(out):
        options = {"classes": 2, "epochs": 2, "batch_size": 8, "checkpoint_every": 3}
        return pretrain(method, shapes, tmp_path / out, model=tiny_net(), progress=False, **options)

    def crash(self, *batch, update=Trainer._update):
        assert self.step < 3
        update(self, *batch)

    monkeypatch.setattr(objectives.MultiCrop.__init__, "__defaults__", (None, (32, 16), None))
    unbroken = run("a")
    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(Trainer, "_update", crash)
        run("b")
    assert not differences(unbroken.state_dict(), run("b").state_dict())
    assert differences(unbroken.backbone.state_dict(), tiny_net().state_dict())
    assert read_result(tmp_path / "b")["resumed_from"] == 3
    ends = [load_state(max((tmp_path / out).glob("checkpoint*"))) for out in "ab"]
    assert differences(*ends) in ([], ["/seconds"])


@pytest.mark.parametrize(
    "method", ["supervised", "supervised-sa", "barlow-twins", "swav", "simsiam", "mcc"]
)
def test_the_loss_falls(method, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(objectives.MultiCrop.__init__, "__defaults__", (None, (32, 16), None))
    options = {"epochs": 8, "batch_size": 30, "lr": 3.0 if method == "barlow-twins" else None}
    pretrain(method, shapes, tmp_path, model=tiny_net(), progress=False, **options)
    losses = read_result(tmp_path)["losses"]
    assert losses[-1] < losses[0]


def test_the_saved_encoder_carries_its_classes(folder, tmp_path):
    options = {
        "method": "moco-v2",
        "data": folder,
        "classes": 3,
        "epochs": 1,
        "backbone": "fastnet",
    }
    results = [ssocl("pretrain", out=tmp_path / str(s), seed=s, **options) for s in (0, 1)]
    assert results[0]["classes"] != results[1]["classes"] and results[0]["images"] == 36
    assert load_encoder(tmp_path / "0").classes == results[0]["classes"]


def test_eval_can_keep_to_the_base_classes(folder, tmp_path):
    options = {"method": "swav", "classes": 3, "epochs": 0, "backbone": "fastnet-small"}
    ssocl("pretrain", data=folder, out=tmp_path / "a", **options)
    result = ssocl(
        "eval", encoder=tmp_path / "a", data=folder, out=tmp_path / "b", base_classes=True
    )
    assert (result["bank_size"], result["test_size"], result["top5"]) == (36, 18, 100)


def rates(method, epochs):
    settings = find("method", method, PRETRAINING_METHODS)
    job = Budget(10 * settings.batch_size, 10, settings.batch_size, settings.epochs, settings.lr)
    _, optimizer, factor = settings.build(Encoder(tiny_net(), 16), job)
    return [g["lr"] * factor(10 * epoch) for epoch in epochs for g in optimizer.param_groups]


def test_schedules_are_the_papers():
    assert rates("supervised", (14, 15, 30)) == pytest.approx([0.1, 0.01, 0.001])
    assert rates("supervised-lt", (149, 150)) == pytest.approx([0.01, 0.001])
    assert rates("moco-v2", (0, 400)) == pytest.approx([0.015, 0.0075])
    assert rates("swav", (0, 400)) == pytest.approx([0.6, 0.0006])
    expected = [0.4, 0.0096, 0.8, 0.0192, 0.0008, 0.0000192]
    assert rates("barlow-twins", (5, 10, 300)) == pytest.approx(expected)


def test_moco_equals_the_formula(shapes):
    images, views = shapes.train.read().x[::15], BatchedViews(recipes.moco(16))
    moco = objectives.MoCo(Encoder(tiny_net(norm=False), 16), views, queue_size=20, momentum=0.9)
    moco.head.layers[0].weight.data *= 2
    before = copy.deepcopy(moco)
    moco.after_step()
    torch.manual_seed(1)
    loss = moco(images).loss
    torch.manual_seed(1)
    first, second = views(images)[0]
    expected = 0.9 * before.key_head.layers[0].weight + 0.1 * before.head.layers[0].weight
    torch.testing.assert_close(moco.key_head.layers[0].weight, expected)
    query = F.normalize(moco.head(moco.encoder.encode(first)))
    key = F.normalize(moco.key_head(moco.key_encoder.encode(second)))
    positive, negative = ((query * key).sum(1) / 0.2).exp(), (query @ before.queue.T / 0.2).exp()
    torch.testing.assert_close(loss, -(positive / (positive + negative.sum(1))).log().mean())
    torch.testing.assert_close(moco.queue, torch.cat([key, before.queue[:12]]))


def test_swav_freezes_prototypes_and_starts_its_queue_late(shapes):
    views = BatchedViews(recipes.swav(16))
    swav = objectives.SwAV(Encoder(tiny_net(), 16), views, 10, 8, frozen_steps=1, queue_start=2)
    seen = []
    for _ in range(3):
        swav(shapes.train.read().x[:8]).loss.backward()
        swav.after_step()
        seen.append((swav.prototypes.weight.grad is not None, bool(swav.queue.any())))
    assert seen == [(False, False), (True, False), (True, True)]
    torch.testing.assert_close(swav.prototypes.weight.norm(dim=1), torch.ones(10))
