import faiss
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import differences, tiny_net
from sklearn.covariance import OAS
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier

from avalanche_ssocl.buffers import ClassBalancedStore
from avalanche_ssocl.heads import (
    REMIND,
    SLDA,
    OnlineSoftmax,
    Quantiser,
    RandomRidge,
    fit_linear_probe,
    knn_scores,
    remind,
    solve_linear_probe,
)
from avalanche_ssocl.views import geometry


def blobs(count, dim=12, classes=(7, 2, 4)):
    labels = torch.tensor(classes)[torch.randint(len(classes), (count,))]
    return torch.randn(count, dim) + 3 * F.one_hot(labels, dim), labels


def feed(head, x, y, size):
    for batch in zip(x.split(size), y.split(size), strict=True):
        head.learn(*batch)
    return head


@pytest.mark.parametrize("size", [5, 300, 5003])
def test_knn_equals_scikit_learn(size):
    (bank, labels), (queries, _) = blobs(size), blobs(50)
    weights = lambda distance: np.exp((1 - distance) / 0.07)  # noqa: E731
    theirs = KNeighborsClassifier(min(20, size), metric="cosine", weights=weights).fit(bank, labels)
    ours = knn_scores(queries, F.normalize(bank), labels, 8)
    np.testing.assert_allclose(ours[:, theirs.classes_], theirs.predict_proba(queries), atol=1e-4)


def test_the_solved_probe_equals_logistic_regression_on_standardised_features():
    (x, y), (queries, _) = blobs(600), blobs(300)
    mean, spread = x.mean(0), x.std(0, correction=0)
    theirs = LogisticRegression(C=1 / (0.01 * 600), tol=1e-8).fit((x - mean) / spread, y)
    expected = theirs.predict_proba((queries - mean) / spread)
    ours = solve_linear_probe(x, y, 8, penalty=0.01)(queries).softmax(dim=1)
    np.testing.assert_allclose(ours[:, theirs.classes_], expected, atol=0.02)


def test_the_solved_probe_fits_faint_features():
    y = torch.arange(400) % 4
    x = torch.cat([torch.eye(4)[y] * 2, torch.zeros(400, 26)], dim=1) + torch.randn(400, 30)
    x = torch.cat([x * 1e-3 + 0.5, torch.ones(400, 1)], dim=1)  # One feature is constant.

    def accuracy(fit):
        return (fit(x[:200], y[:200], 4)(x[200:]).argmax(1) == y[200:]).float().mean()

    assert accuracy(solve_linear_probe) > 0.7 > 0.4 > accuracy(fit_linear_probe)


def test_linear_probe_agrees_with_logistic_regression():
    (x, y), (queries, _) = blobs(600), blobs(300)
    theirs = torch.tensor(LogisticRegression().fit(x, y).predict(queries))
    assert (fit_linear_probe(x, y, 8, 30)(queries).argmax(1) == theirs).double().mean() > 0.98


@pytest.mark.parametrize("size", [1, 7, 400])
def test_slda_equals_the_per_sample_formula(size):
    x, y = blobs(400)
    means, counts, sigma = torch.zeros(8, 12).double(), [0] * 8, torch.ones(12, 12).double()
    for t, (sample, label) in enumerate(zip(x.double(), y, strict=True)):
        delta = sample - means[label]
        sigma = (t * sigma + t / (t + 1) * delta.outer(delta)) / (t + 1)
        means[label] += delta / (counts[label] + 1)
        counts[label] += 1
    head = feed(SLDA(1e-4), x, y, size)
    torch.testing.assert_close(head.covariance, sigma)
    torch.testing.assert_close(head.means, means[list(head.rows)])
    assert head.counts.tolist() == [counts[label] for label in head.rows]


def centred(x, y):
    return (x - torch.stack([x[y == label].mean(0) for label in y])).double()


def test_exact_slda_is_the_pooled_covariance():
    x, y = blobs(200)
    expected = centred(x, y).T @ centred(x, y) / 200
    torch.testing.assert_close(feed(SLDA(exact=True), x, y, 9).covariance, expected)


def test_slda_base_is_oas_and_can_be_frozen():
    x, y = blobs(90)
    x[:, 0] *= 4
    head = SLDA(1e-4, plastic=False)
    with pytest.raises(ValueError, match="fit_base"):
        head.learn(x, y)
    head.fit_base(lambda: zip(x.split(25), y.split(25), strict=True))
    head.learn(*blobs(20, classes=(1,)))
    expected = OAS(assume_centered=True).fit(centred(x, y)).covariance_
    np.testing.assert_allclose(head.covariance, expected, atol=1e-6)
    assert head.scores(3 * torch.eye(12)[1:2]).argmax() == 1


@pytest.mark.parametrize("size", [1, 13])
def test_online_softmax_equals_autograd(size):
    x, y = blobs(120)
    head = feed(OnlineSoftmax(mem_size=70, seed=3), x, y, size)
    layer, store, rows = torch.nn.Linear(12, 3), ClassBalancedStore(70, seed=3), {}
    layer.weight.data.zero_(), layer.bias.data.zero_()
    optimizer = torch.optim.SGD(layer.parameters(), 0.1, 0.9, weight_decay=1e-5)
    for sample, label in zip(x, y.tolist(), strict=True):
        row, slots = rows.setdefault(label, len(rows)), store.draw(50)
        batch = torch.cat([torch.tensor(store.rows[slots]).view(-1, 12).float(), sample[None]])
        optimizer.zero_grad()
        targets = torch.tensor([*store.classes[slots].tolist(), row])
        F.cross_entropy(layer(batch)[:, : len(rows)], targets).backward()
        optimizer.step()
        store.add(sample.numpy(), row)
    torch.testing.assert_close(head.row_scores(x), layer(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("head", [SLDA, OnlineSoftmax])
def test_unseen_classes_never_win_and_bad_features_change_nothing(head):
    head = feed(head(), *blobs(60), 10)
    assert set(head.scores(-50 * torch.rand(200, 12), 20).argmax(1).tolist()) <= {7, 2, 4}
    before = head.scores(torch.eye(12))
    for x, message in [(torch.full((1, 12), torch.nan), "NaN"), (torch.ones(1, 5), r"\(5,\)")]:
        with pytest.raises(ValueError, match=message):
            head.learn(x, torch.tensor([9]))
    assert head.scores(torch.eye(12)).equal(before)


def test_quantiser_equals_faiss_and_takes_1568_bytes_an_image():
    maps, quantiser = torch.randn(8, 512, 7, 7), Quantiser()
    quantiser.fit(maps, seed=0)
    codes = quantiser.encode(maps)
    assert codes[0].nbytes == 1568
    theirs = faiss.ProductQuantizer(512, 32, 8)
    faiss.copy_array_to_vector(quantiser.centroids.flatten().numpy(), theirs.centroids)
    expected = theirs.compute_codes(maps.permute(0, 2, 3, 1).reshape(-1, 512).numpy())
    assert (codes.view(-1, 32).numpy() == expected).mean() > 0.999
    decoded = quantiser.decode(codes).permute(0, 2, 3, 1).reshape(-1, 512)
    np.testing.assert_array_equal(decoded, theirs.decode(codes.view(-1, 32).numpy()))


def feature_maps(count):
    x, y = blobs(count, dim=8)
    return x[:, :, None, None] + 0.1 * torch.randn(count, 8, 4, 4), y


def small_remind(**options):
    return REMIND(tiny_net()[1], **{"mem_size": 50, "replay": 5, "prefix": 20} | options)


def test_remind_ignores_batch_size_and_evaluation():
    x, y = feature_maps(70)
    one, many = feed(small_remind(), x, y, 1), feed(small_remind(), x[:9], y[:9], 9)
    assert many.scores(x).isfinite().any() and not many.quantiser.fitted
    feed(many, x[9:], y[9:], 32)
    assert not differences(one.state_dict(), many.state_dict())
    assert (one.scores(x).argmax(1) == y).double().mean() > 0.85


def test_remind_fits_its_quantiser_on_the_prefix_alone():
    x, y = feature_maps(40)
    other = torch.cat([x[:20], 5 * x[20:]])
    heads = [feed(small_remind(), maps, y, 40) for maps in (x, other)]
    assert heads[0].quantiser.centroids.equal(heads[1].quantiser.centroids)


def test_remind_minibatch_is_cropped_then_mixed():
    x, y = feature_maps(40)
    head = feed(small_remind(), x, y, 40)
    codes, state = head.quantiser.encode(x[:1])[0], head.store.rng.bit_generator.state
    torch.manual_seed(5)
    maps, targets = head.minibatch(codes, 1)

    head.store.rng.bit_generator.state = state
    slots, mix = head.store.draw(10), head.store.rng.beta(0.1, 0.1)
    torch.manual_seed(5)
    uniform = torch.rand(11, geometry.CROP_DRAWS)
    boxes = torch.cat(geometry.crop_boxes(uniform, (4, 4), (2 / 7, 1), (3 / 4, 4 / 3)), 1).long()
    decoded = head.quantiser.decode(torch.cat([codes[None], torch.tensor(head.store.rows[slots])]))
    crops = torch.cat(
        [
            F.interpolate(m[None, :, top : top + h, left : left + w], 4, mode="bilinear")
            for m, (top, left, h, w) in zip(decoded, boxes, strict=True)
        ]
    )
    hot = F.one_hot(torch.tensor([1, *head.store.classes[slots].tolist()]), 3).float()
    for ours, plain in ((maps, crops), (targets, hot)):
        expected = torch.cat([plain[:1], mix * plain[1:6] + (1 - mix) * plain[6:]])
        torch.testing.assert_close(ours, expected)


def test_remind_rate_follows_each_class(monkeypatch):
    rates = []
    monkeypatch.setattr(remind, "momentum_step", lambda p, g, m, rate, *_: rates.append(rate))
    feed(small_remind(), feature_maps(103)[0], torch.tensor([0] * 101 + [1, 0]), 200)
    assert rates[99:] == pytest.approx([0.1, 0.07017, 0.1, 0.07017], rel=1e-3)


def test_remind_stores_base_codes_once():
    x, y = feature_maps(30)
    head = small_remind()
    head.fit_base(lambda: [(x, y)])
    assert len(head.store) == 30
    feed(head, torch.cat([x, x[:4]]), torch.cat([y, torch.zeros(4).long()]), 10)
    assert len(head.store) == 34


@pytest.mark.parametrize("count", [20, 64, 300])
@pytest.mark.parametrize("batch", [1, 50])
def test_ridge_is_the_offline_solution_in_any_order(count, batch):
    y = torch.arange(count) % 4
    x, queries = torch.randn(count, 10) + 2 * torch.eye(4, 10)[y], torch.randn(50, 10)
    head = RandomRidge(width=64)
    for rows in torch.randperm(count).split(batch):
        head.learn(x[rows], y[rows])
    h, targets = (F.normalize(x) @ head.projection).relu().double(), F.one_hot(y).double()
    centred = h - h.mean(0)

    def generalised_error(alpha):
        hat = 1 / count + centred @ torch.linalg.solve(
            centred.T @ centred + alpha * torch.eye(64), centred.T
        )
        return (targets - hat @ targets).square().sum() / (count - hat.trace()) ** 2

    scale = centred.square().sum().item() / count
    alpha = min((penalty * scale for penalty in (0.1, 0.3, 1, 3, 10)), key=generalised_error)
    expected = Ridge(alpha).fit(h, targets).predict((F.normalize(queries) @ head.projection).relu())
    np.testing.assert_allclose(head.scores(queries), expected, atol=1e-3)


@pytest.mark.parametrize("head", [SLDA, lambda: RandomRidge(256)])
@pytest.mark.parametrize("count", [4, 20, 64])
def test_few_images_of_many_features(head, count):
    """As many samples as features is where a fixed, small shrinkage fails."""
    y = torch.arange(count + 200) % 4
    x = torch.randn(len(y), 60) + 7 * torch.eye(4, 60)[y] + 3
    head = head()
    head.learn(x[:count], y[:count])
    assert (head.scores(x[count:]).argmax(1) == y[count:]).float().mean() > 0.85
