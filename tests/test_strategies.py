import copy
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from avalanche.benchmarks import nc_benchmark, split_online_stream
from avalanche.core import SupervisedPlugin
from avalanche.evaluation import metrics
from avalanche.logging import InteractiveLogger
from avalanche.models import SimpleCNN, SimpleMLP
from avalanche.training import StreamingLDA
from avalanche.training.plugins import EvaluationPlugin, LRSchedulerPlugin
from helpers import (
    LABEL_FREE,
    LABELLED,
    TOP1,
    differences,
    experiences,
    tiny,
    tiny_net,
    write_image,
)
from lightly.transforms import SwaVTransform
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.utils.data import Dataset, TensorDataset
from torchvision import transforms

import avalanche_ssocl
from avalanche_ssocl import FastSSOCLStrategy, SSOCLStrategy, objectives, online_benchmark
from avalanche_ssocl.buffers import BUFFERS, CosineBuffer
from avalanche_ssocl.evaluation import make_evaluator
from avalanche_ssocl.losses import MCCLoss
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.optim import LARS
from avalanche_ssocl.plugins import PeriodicEvaluation
from avalanche_ssocl.streams import synthetic_data

HOOKS = ["before_training_iteration", "before_forward", "after_forward", "before_backward"]
HOOKS += ["after_backward", "before_update", "after_update", "after_training_iteration"]


class Recorder(SupervisedPlugin):
    def __init__(self):
        super().__init__()
        self.calls, self.batches = [], []
        for hook in HOOKS:
            setattr(self, hook, partial(self.note, hook))

    def note(self, hook, strategy, **_):
        self.calls.append(hook)
        if hook == "before_forward":
            self.batches.append(strategy.mbatch)


def noise(count, size=16):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8)


def learned(strategy):
    state = strategy.state_dict()
    return {
        key: state[key]
        for key in state.keys() - {"evaluator", "probe", "clock", "online", "settings"}
    }


def test_defaults_are_the_papers():
    strategy = SSOCLStrategy()
    objective, plugin = strategy.build(32), strategy.rehearsal
    assert (plugin.rehearsals, plugin.mode, strategy.train_mb_size) == (3, "buffer-only", 100)
    assert isinstance(plugin.store, CosineBuffer) and plugin.store.capacity == 1024
    assert objective.views(noise(2, 32))[0].shape == (20, 2, 3, 32, 32)
    assert objective.weights == {"mcc": 200, "tcr": 1}
    layers = [m.weight.shape for m in objective.head.modules() if isinstance(m, nn.Linear)]
    assert layers == [(4096, 512), (4096, 4096), (1024, 4096)]
    assert isinstance(strategy.optimizer, LARS) and strategy.optimizer.defaults["lr"] == 0.01
    assert strategy.model.conv1.kernel_size == (3, 3)
    assert SSOCLStrategy().build(224).encoder.backbone.conv1.kernel_size == (7, 7)


@pytest.mark.parametrize(
    ("name", "rehearsals", "buffer", "mode", "stem", "terms"),
    [
        ("EMPSSLStrategy", 3, "cosine", "buffer-only", 3, ["invariance", "tcr"]),
        ("MinRedStrategy", 40, "cosine", "buffer-only", 3, ["simsiam"]),
        ("SCALEStrategy", 20, "psa", "stream+replay", 7, ["contrastive", "forgetting"]),
    ],
)
def test_baseline_defaults_are_the_papers(name, rehearsals, buffer, mode, stem, terms):
    strategy = getattr(avalanche_ssocl, name)()
    assert (strategy.rehearsal.rehearsals, strategy.rehearsal.mode) == (rehearsals, mode)
    assert type(strategy.rehearsal.store) is BUFFERS[buffer]
    assert strategy.model.conv1.kernel_size == (stem, stem)
    assert list(strategy.build(16)(noise(2)).terms) == terms


@pytest.mark.parametrize("count", [1, 21, 25])
@pytest.mark.parametrize("name", LABEL_FREE)
def test_exactly_k_updates_for_each_batch_with_the_usual_hooks(name, count):
    recorder = Recorder()
    strategy = tiny(name, rehearsals=3, by_images=False, plugins=[recorder])
    strategy.train(experiences(noise(count), torch.arange(count)))
    assert recorder.calls == HOOKS * 3 * -(-count // 10)
    assert strategy.guard.skipped == 0 and strategy.images == count
    assert all((labels == -1).all() for _, labels, _ in recorder.batches)


@pytest.mark.parametrize(
    ("size", "expected"),
    [(32, (2048, 512, 0, 0.01, 1)), (96, (512, 128, 0.5, 0.05, 0))],
)
def test_minred_has_the_authors_form_for_each_size(size, expected):
    strategy = avalanche_ssocl.MinRedStrategy(image_size=size)
    objective = strategy.objective
    assert expected == (
        objective.head.layers[0].out_features,
        objective.predictor.layers[0].out_features,
        objective.views.recipes[0].blur_p,
        strategy.optimizer.defaults["lr"],
        strategy.model.layer1[0].bn2.weight.max(),
    )


def test_stream_plus_replay_joins_the_batch_to_older_images():
    recorder, x = Recorder(), torch.arange(40).byte().view(40, 1, 1, 1).expand(40, 3, 16, 16)
    tiny(mode="stream+replay", plugins=[recorder]).train(experiences(x), shuffle=False)
    drawn = [images[:, 0, 0, 0].tolist() for images, *_ in recorder.batches]
    assert drawn[0] == list(range(10)) and drawn[-1][:10] == list(range(30, 40))
    assert len(set(drawn[-1])) == 20 and max(drawn[-1][10:]) < 30 and drawn[-1] != drawn[-2]


@pytest.mark.parametrize("name", LABEL_FREE)
def test_labels_never_reach_the_weights(name):
    x, y, states = noise(40), torch.arange(40) // 10, []
    for fields in ((x, y), (x, 9 - y, y), (x,)):
        strategy = tiny(name)
        strategy.train(experiences(*fields))
        states.append(learned(strategy))
    assert not differences(states[0], states[1]) and not differences(states[0], states[2])


@pytest.mark.parametrize("name", LABEL_FREE + LABELLED)
def test_only_the_seed_decides_the_weights_and_evaluation_changes_nothing(name, shapes):
    benchmark = online_benchmark(shapes, batch_size=10, per_class=4)
    states = []
    for seed, evaluates in ((0, False), (0, True), (1, False)):
        plugins = [PeriodicEvaluation(benchmark.test_stream, 1)] if evaluates else []
        strategy = tiny(name, seed=seed, plugins=plugins)
        torch.manual_seed(len(states))
        before = torch.get_rng_state()
        strategy.train(benchmark.train_stream)
        assert torch.get_rng_state().equal(before)
        states.append({**learned(strategy), "seed": None})
    assert not differences(states[0], states[1])
    assert differences(states[0], states[2]) or name == "SLDAStrategy"


def test_experience_boundaries_change_nothing_so_optimizer_state_carries_over():
    x, y = noise(40), torch.arange(40) // 10
    whole, parts = tiny(), tiny()
    whole.train(experiences(x, y), shuffle=False)
    for experience in split_online_stream(experiences(x, y), 10, shuffle=False):
        parts.train(experience)
    assert whole.optimizer.state and not differences(learned(whole), learned(parts))


class Pictures(Dataset):
    def __init__(self, images, transform=None):
        batch = images.read()
        self.images, self.targets, self.transform = batch.x, batch.y.tolist(), transform

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        image = transforms.functional.to_pil_image(self.images[index])
        return self.transform(image) if self.transform else image, self.targets[index]


NORMALISE = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.4] * 3, [0.2] * 3)])


def test_swap_naive_for_ssocl_in_a_typical_script():
    data = synthetic_data(4, 2)
    benchmark = nc_benchmark(
        Pictures(data.train),
        Pictures(data.test),
        2,
        task_labels=False,
        seed=0,
        train_transform=transforms.Compose([transforms.RandomCrop(32, 4), NORMALISE]),
        eval_transform=NORMALISE,
    )
    model = SimpleCNN(10)
    optimizer = torch.optim.SGD(list(model.parameters())[2:], 1e-3, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    everywhere = {"minibatch": True, "epoch": True, "experience": True, "stream": True}
    evaluator = EvaluationPlugin(
        metrics.accuracy_metrics(**everywhere),
        metrics.loss_metrics(**everywhere),
        metrics.topk_acc_metrics(top_k=3, stream=True),
        metrics.timing_metrics(epoch=True),
        metrics.forgetting_metrics(experience=True, stream=True),
        metrics.confusion_matrix_metrics(num_classes=10, save_image=False, stream=True),
        loggers=[InteractiveLogger()],
    )
    with warnings.catch_warnings(record=True) as advice:
        warnings.simplefilter("always")
        strategy = SSOCLStrategy(
            model,
            optimizer,
            nn.CrossEntropyLoss(),
            train_mb_size=20,
            train_epochs=4,
            eval_mb_size=8,
            evaluator=evaluator,
            plugins=[LRSchedulerPlugin(scheduler, reset_lr=False, reset_scheduler=False)],
            eval_every=0,
            n_views=2,
            rehearsals=1,
        )
        head = copy.deepcopy(strategy.build(32).head.state_dict())
        before = copy.deepcopy(model.state_dict())
        for experience in benchmark.train_stream:
            strategy.train(experience)
            results = strategy.eval(benchmark.test_stream)
    for leftover in ("criterion", "train_epochs", "Top1_Acc_Epoch"):
        assert any(f"remove {leftover}" in str(warning.message) for warning in advice)
    assert strategy.clock.train_iterations == 2 and optimizer.param_groups[0]["lr"] == 2.5e-4
    assert strategy.encoder.dim == 64 and results["KNN_BankSize/eval_phase"] == 40
    assert np.isfinite(results["Loss_Stream/eval_phase/test_stream/Task000"])
    assert "/layers.0.weight" in differences(head, strategy.objective.head.state_dict())
    changed = differences(before, model.state_dict())
    assert "/features.2.weight" in changed and "/features.0.weight" not in changed
    assert strategy.rehearsal.store.images.unique(dim=0).equal(data.train.read().x.unique(dim=0))


def test_knn_through_the_stock_metric_agrees_with_scikit_learn(shapes):
    benchmark = online_benchmark(shapes)
    evaluator = make_evaluator(metrics.accuracy_metrics(stream=True))
    strategy = tiny(knn_bank=benchmark.train_stream, evaluator=evaluator)
    strategy.train(benchmark.train_stream)
    ours = strategy.eval(benchmark.test_stream)["Top1_Acc_Stream/eval_phase/test_stream/Task000"]
    bank, test = shapes.train.read(), shapes.test.read()
    theirs = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    theirs.fit(strategy.embed(bank.x), bank.y)
    assert ours == pytest.approx(theirs.score(strategy.embed(test.x), test.y))


def test_the_evaluators_own_bank_is_bounded(shapes, monkeypatch):
    monkeypatch.setattr(avalanche_ssocl.learning.probe, "SAMPLE_IMAGES", 50)
    benchmark, strategy = online_benchmark(shapes), tiny()
    with pytest.warns(UserWarning, match="knn_bank"):
        strategy.eval(benchmark.test_stream)
    strategy.train(benchmark.train_stream)
    assert strategy.eval(benchmark.test_stream)["KNN_BankSize/eval_phase"] == 50
    arrived = benchmark.train_stream.images.labels
    assert Counter(strategy.probe.buffer_labels.tolist()) == Counter(
        arrived[strategy.rehearsal.store.ids].tolist()
    )


def test_normalisation_inside_the_dataset_is_skipped_and_other_kinds_are_refused(shapes):
    strategy = tiny(mem_size=200)
    strategy.train(
        online_benchmark((Pictures(shapes.train, NORMALISE), None), "temporal").train_stream
    )
    assert strategy.rehearsal.store.images.equal(shapes.train.read().x)
    with pytest.raises(ValueError, match="normalised"):
        strategy.train(experiences(torch.randn(5, 3, 16, 16)))
    with pytest.raises(ValueError, match=r"got \(7,\)"):
        strategy.train(experiences(torch.rand(5, 7)))
    assert strategy.images == 120


@pytest.mark.parametrize("name", ["SSOCLStrategy", "FastSSOCLStrategy"])
def test_a_grey_mlp_with_a_fixed_input_size(name):
    strategy = tiny(name, model=SimpleMLP(hidden_size=20))
    labels = torch.arange(12) % 2
    stream = experiences((torch.rand(12, 1, 28, 28) / 4 + 0.75 * labels.view(12, 1, 1, 1)), labels)
    strategy.train(stream)
    assert strategy.eval(stream)["Top1/eval_phase/train_stream"] == 1


@pytest.mark.parametrize("transform", ["lightly", SwaVTransform((16, 8), (2, 3))])
def test_lightly_transforms_train(transform):
    strategy = tiny(transform=transform)
    before = copy.deepcopy(strategy.model.state_dict())
    strategy.train(experiences(noise(10)))
    assert "/0.0.weight" in differences(before, strategy.model.state_dict())


SMALL = {
    "simsiam": objectives.SimSiam,
    "scale": objectives.SCALE,
    "moco": partial(objectives.MoCo, queue_size=16),
    "swav": partial(objectives.SwAV, queue_size=8),
    "barlow": partial(objectives.BarlowTwins, width=32),
    "printed": partial(
        objectives.MultiCrop, terms={"m": (1, MCCLoss(as_printed=True))}, widths=[8]
    ),
}


@pytest.mark.parametrize("buffer", BUFFERS)
@pytest.mark.parametrize("objective", SMALL)
@pytest.mark.parametrize("mode", ["buffer-only", "stream+replay"])
def test_any_objective_with_any_buffer(objective, buffer, mode):
    strategy = tiny(objective=SMALL[objective], buffer=buffer, mode=mode, mem_size=12, rehearsals=1)
    strategy.train(experiences(noise(1)))
    strategy.train(experiences(noise(30)))
    assert len(strategy.rehearsal.store) == 12
    assert (strategy.clock.train_iterations, strategy.guard.skipped) == (4, 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("value", [0, 200])
@pytest.mark.parametrize("name", LABEL_FREE + LABELLED)
def test_black_and_identical_frames_train_without_nan(name, value, precision):
    narrow = {"head_widths": (32, 16)} if name == "FastSSOCLStrategy" else {}
    strategy = tiny(name, precision=precision, **narrow)
    frames = torch.full((31, 3, 16, 16), value).byte()
    strategy.train(experiences(frames, torch.arange(31) % 2))
    if name in LABELLED:
        assert strategy.predict(frames, 2).isfinite().all()
    else:
        assert strategy.embed(frames).isfinite().all()
        assert max(p.norm() for p in strategy.objective.parameters()) < 30
    if name in (*LABEL_FREE, "REMINDStrategy"):
        assert (strategy.head if name == "REMINDStrategy" else strategy).guard.skipped == 0


@pytest.mark.parametrize(("levels", "blank"), [(1, True), (5, True), (6, False)])
@pytest.mark.parametrize("name", LABEL_FREE)
def test_only_blank_frames_give_no_gradient(name, levels, blank):
    strategy = tiny(name, skip_repeats=False)
    blue = torch.tensor([0, 0, 200]).view(3, 1, 1)
    strategy.train(experiences((blue + torch.randint(levels, (20, 3, 16, 16))).byte()))
    gradients = [p.grad for p in strategy.objective.parameters() if p.grad is not None]
    assert gradients and any(gradient.any() for gradient in gradients) != blank


class Poison(nn.Module):
    active = False

    def forward(self, x):
        return x * torch.nan if self.active and self.training else x


def test_a_non_finite_update_reaches_nothing_and_repeats_stop_the_run():
    poison = Poison()
    strategy = tiny(model=nn.Sequential(poison, *tiny_net()), mem_size=200)
    strategy.train(experiences(noise(20)))
    before = copy.deepcopy(learned(strategy))
    poison.active = True
    with pytest.raises(FloatingPointError, match="10 updates in a row had a non-finite loss"):
        strategy.train(experiences(noise(100)))
    after = learned(strategy)
    assert not any(differences(before[key], after[key]) for key in ("objective", "optimizer"))
    assert strategy.rehearsal.store.column("feature")[:20].equal(
        before["buffer"]["columns"]["feature"]
    )


def test_the_fast_recipe_adapts_a_pretrained_encoder_gently():
    encoder = Encoder(tiny_net(), 16)
    encoder.pretrained, before = True, copy.deepcopy(encoder.backbone.state_dict())
    strategy = tiny("FastSSOCLStrategy", model=encoder)
    for _ in range(2):
        strategy.train(experiences(noise(30)))
    after = strategy.encoder.backbone.state_dict()
    assert after["0.1.running_var"].equal(before["0.1.running_var"])
    assert differences(before, after) == ["/1.1.weight", "/1.1.bias"]
    assert (after["1.1.weight"] - before["1.1.weight"]).norm() < 0.001
    assert [group["lr"] for group in strategy.optimizer.param_groups] == [0.0001, 0.016]
    assert all(parameter.requires_grad for parameter in encoder.parameters())


@pytest.mark.parametrize("name", LABEL_FREE)
def test_one_strategys_encoder_goes_on_learning_in_another(name):
    first = tiny(name)
    first.train(experiences(noise(10)))
    before = copy.deepcopy(first.encoder.backbone.state_dict())
    second = tiny(model=first.encoder)
    second.train(experiences(noise(10)))
    assert "/0.0.weight" in differences(before, second.encoder.backbone.state_dict())


def test_scale_keeps_stream_views_and_renews_its_teacher():
    strategy = tiny("SCALEStrategy")
    strategy.train(experiences(noise(10)))
    objective, seen = strategy.objective, []
    start, weight = (
        copy.deepcopy(objective.encoder.state_dict()),
        objective.forgetting_weight.item(),
    )
    strategy.model.register_forward_pre_hook(lambda m, x: seen.append(x[0]) if m.training else None)
    strategy.train(experiences(noise(10)))
    assert len(seen) == 4 and seen[0][:10].equal(seen[2][:10]) and not seen[0].equal(seen[2])
    assert not differences(start, objective.teacher.state_dict())
    assert objective.forgetting_weight == weight > 0


def test_a_pair_of_datasets_reaches_plain_models_as_it_is(shapes):
    train = Pictures(shapes.train, NORMALISE)
    stream = online_benchmark((train, None), "temporal").train_stream
    assert stream[0].dataset[3][0].equal(train[3][0])
    strategy = tiny("SLDAStrategy", model=nn.Flatten())
    strategy.train(stream)
    expected = torch.stack([train[index][0] for index in range(12)]).mean(0).flatten()
    torch.testing.assert_close(strategy.head.means[0].float(), expected)

    y = torch.arange(60) % 3
    vectors = TensorDataset(torch.randn(60, 5) + 9 * torch.eye(3, 5)[y], y)
    benchmark, strategy = (
        online_benchmark((vectors, vectors)),
        tiny("SLDAStrategy", model=nn.Identity()),
    )
    strategy.train(benchmark.train_stream)
    assert strategy.eval(benchmark.test_stream)[TOP1] == 1


def test_an_encoder_gets_a_folder_at_its_own_size(tmp_path):
    images = noise(3, 96)
    for index, image in enumerate(images):
        write_image(tmp_path / f"{index}.png", image)
    strategy = tiny(model=Encoder(tiny_net(), 96))
    strategy.train(online_benchmark(tmp_path).train_stream)
    assert strategy.rehearsal.store.images.equal(images)


def test_slda_predicts_as_streaming_lda():
    y = torch.randint(5, (300,))
    x, queries = torch.randn(300, 16) + torch.eye(5, 16)[y], torch.randn(500, 16)
    theirs = StreamingLDA(
        slda_model=nn.Identity(),
        criterion=nn.CrossEntropyLoss(),
        input_size=16,
        num_classes=5,
        train_mb_size=100,
        evaluator=make_evaluator(),
    )
    ours = tiny("SLDAStrategy", model=nn.Identity(), train_mb_size=7, shrinkage=1e-4)
    for strategy in (ours, theirs):
        strategy.train(experiences(x, y), shuffle=False)
    assert ours.head.scores(queries).argmax(1).equal(theirs.predict(queries).argmax(1))


@pytest.mark.parametrize("name", LABELLED)
def test_learners_take_a_stream_encoder_and_leave_it_alone(name):
    benchmark = online_benchmark(synthetic_data(60, 30).only([0, 6, 7]))
    learner = tiny("FastSSOCLStrategy", model=None, backbone="fastnet-small")
    learner.train(benchmark.train_stream[:1])
    before = copy.deepcopy(learner.encoder.state_dict())
    options = {"SLDAStrategy": {}, "RidgeStrategy": {"width": 256}}.get(
        name, {"mem_size": 200, "replay": 20}
    )
    strategy = tiny(name, model=learner.encoder, **options)
    strategy.train(benchmark.train_stream)
    assert strategy.eval(benchmark.test_stream)[TOP1] > 0.6
    assert not differences(before, learner.encoder.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_views": 1}, "n_views must be at least 2"),
        ({"rehearsals": 0}, "rehearsals"),
        ({"rehearsals": float("inf")}, "rehearsals must be finite"),
        ({"mem_size": 0}, "mem_size"),
        ({"buffer": "cosin"}, "did you mean 'cosine'"),
        ({"device": "tpu"}, "device"),
        ({"precision": "half"}, "precision"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tiny(**options)


@pytest.mark.parametrize(
    ("rehearsals", "expected"),
    [(0.4, [1, 1, 2, 2, 2, 3, 3]), (0.1, [1] * 7), (1.5, [2, 3, 5, 6, 8, 9, 11])],
)
@pytest.mark.parametrize("name", LABEL_FREE)
def test_a_fraction_of_an_update_is_spread_evenly_and_resumes(name, rehearsals, expected):
    stream = online_benchmark(synthetic_data(7, 1, 16), batch_size=10).train_stream
    whole, resumed = (tiny(name, rehearsals=rehearsals) for _ in range(2))
    for index, count in enumerate(expected):
        if index == 3:
            resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
        whole.train(stream[index])
        assert whole.clock.train_iterations == count
    resumed.train(stream[3:])
    assert whole.rehearsal.store.seen == 70
    assert not differences(learned(whole), learned(resumed))


def test_the_fast_recipe_scores_a_moving_average_of_its_weights():
    strategy = tiny("FastSSOCLStrategy", rehearsals=1)
    strategy.train(experiences(noise(10)))
    strategy.learner.updates = 1000
    before = strategy.encoder.backbone[0][0].weight.clone()
    strategy.train(experiences(noise(10)))
    expected = 0.99 * before + 0.01 * strategy.model[0][0].weight
    torch.testing.assert_close(strategy.encoder.backbone[0][0].weight, expected)
    assert not expected.equal(before)


def test_the_fast_recipe_mixes_few_new_images_with_a_reservoir():
    recorder, x = Recorder(), torch.randint(256, (400, 3, 32, 32), dtype=torch.uint8)
    x[:, 0, 0, 0] = torch.arange(4).repeat_interleave(100)
    strategy = FastSSOCLStrategy(model=tiny_net(), mem_size=200, plugins=[recorder], seed=0)
    strategy.train(experiences(x), shuffle=False)
    last = recorder.batches[-1][0]
    assert (last[:, 0, 0, 0] == 3).tolist() == [True] * 20 + [False] * 54
    assert strategy.objective.views(last)[0].shape == (3, 74, 3, 16, 16)
    assert strategy.rehearsal.store.images[:, 0, 0, 0].bincount().min() > 30


def test_a_small_stream_batch_does_not_split_the_memory_that_scale_embeds():
    strategy = tiny("SCALEStrategy", train_mb_size=5, eval_mb_size=16, rehearsals=1)
    strategy.train(experiences(noise(25)))
    sizes = []
    strategy.model.register_forward_pre_hook(
        lambda model, inputs: sizes.extend([] if model.training else [len(inputs[0])])
    )
    strategy.train(experiences(noise(5)))
    assert sizes == [16, 14]
