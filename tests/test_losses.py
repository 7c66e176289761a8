import math

import pytest
import torch
import torch.nn.functional as F
from lightly.loss import NTXentLoss

from avalanche_ssocl.losses import (
    ForgettingLoss,
    InvarianceLoss,
    MCCLoss,
    PseudoSupervisedLoss,
    SimCLRLoss,
    TCRLoss,
)


def unit(v):
    return v / v.norm(dim=-1, keepdim=True)


def literal_mcc(z):
    means = [unit(z[:, j].mean(0)) for j in range(z.shape[1])]
    terms = [
        -torch.log((crop @ means[j] / 0.07).exp() / sum((crop @ m / 0.07).exp() for m in means))
        for view in z
        for j, crop in enumerate(view)
    ]
    return sum(terms) / len(terms)


def literal_printed(z):
    terms = []
    for view in z:
        for j, crop in enumerate(view):
            mean = z[:, j].mean(0)
            total = sum((mean @ other / 0.07).exp() for other in z.flatten(0, 1))
            terms.append(-torch.log((mean @ crop / 0.07).exp() / total))
    return sum(terms) / len(terms)


def literal_tcr(z):
    _, b, d = z.shape
    return sum(-torch.logdet(torch.eye(d) + d / (0.2 * b) * v.T @ v) / 2 for v in z) / len(z)


def literal_invariance(z):
    terms = [crop @ unit(z[:, j].mean(0)) for view in z for j, crop in enumerate(view)]
    return -sum(terms) / len(terms)


CASES = [
    (MCCLoss(), literal_mcc),
    (MCCLoss(as_printed=True), literal_printed),
    (TCRLoss(), literal_tcr),
    (InvarianceLoss(), literal_invariance),
]
LOSSES = [loss for loss, _ in CASES]


@pytest.mark.parametrize("shape", [(2, 5, 16), (4, 9, 3), (3, 1, 8)])
@pytest.mark.parametrize(("loss", "literal"), CASES)
def test_value_and_gradient_equal_the_formula(loss, literal, shape):
    z = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    ours, expected = loss(z), literal(unit(z))
    assert ours.shape == ()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(expected, z))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [0.0, 1.0, 1e4])
@pytest.mark.parametrize("loss", LOSSES)
def test_collapsed_input_stays_finite(loss, value, dtype):
    z = torch.full((4, 100, 1024), value, dtype=dtype, requires_grad=True)
    result = loss(z)
    result.backward()
    assert result.isfinite() and z.grad.isfinite().all()


@pytest.mark.parametrize("loss", LOSSES)
def test_autocast_changes_nothing(loss):
    z = torch.randn(3, 20, 64).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        inside = loss(z)
    assert inside.dtype == torch.float32 and inside == loss(z.float())


@pytest.mark.parametrize("loss", LOSSES)
def test_wrong_shape_is_named(loss):
    with pytest.raises(ValueError, match=r"views, batch, dim.*\(8, 4\)"):
        loss(torch.randn(8, 4))


def test_printed_form_cannot_fall_below_log_views():
    assert MCCLoss(as_printed=True)(torch.eye(6).expand(5, 6, 6)) >= math.log(5) - 1e-5


def test_descending_tcr_spreads_the_features():
    z = (torch.ones(1, 16, 16) + 0.1 * torch.randn(1, 16, 16)).requires_grad_()
    optimizer = torch.optim.Adam([z], 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        TCRLoss()(z).backward()
        optimizer.step()
    assert torch.linalg.svdvals(unit(z[0])).min() > 0.8


def softmax_without_diagonal(logits, dim):
    weights = logits.exp() * (1 - torch.eye(len(logits)))
    return weights / weights.sum(dim, keepdim=True)


def test_pseudo_supervised_loss_equals_the_formula():
    b, n_stream = 7, 4
    h = torch.randn(2, b, 6, dtype=torch.float64)
    h[:, 1] = h[:, 0] + 0.01
    z = torch.randn(2, b, 5, dtype=torch.float64, requires_grad=True)
    pairings = [2 * unit(u) @ unit(v).T / 0.1 for u in h for v in h]
    similarity = sum(softmax_without_diagonal(m, dim) for m in pairings for dim in (0, 1)) / 8
    off = similarity[~torch.eye(b, dtype=torch.bool)]
    threshold = off.mean() + 0.1 * (off.max() - off.mean())
    assert similarity[0, 1] > threshold
    crops = [(i, unit(z[view, i])) for view in range(2) for i in range(b)]
    terms = []
    for place, (i, anchor) in enumerate(crops):
        if i < n_stream:
            others = [(j, (anchor @ c / 0.1).exp()) for k, (j, c) in enumerate(crops) if k != place]
            total = sum(e for _, e in others)
            own = [
                e for j, e in others if j == i or (j < n_stream and similarity[i, j] > threshold)
            ]
            terms.append(sum(-(e / total).log() for e in own) / len(own))
    expected = sum(terms) / len(terms) * 0.1 / 0.07
    ours = PseudoSupervisedLoss()(z, h, n_stream)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(expected, z))


def test_forgetting_loss_equals_the_formula_and_spares_the_teacher():
    student, teacher = (torch.randn(6, 8, dtype=torch.float64, requires_grad=True) for _ in "st")
    p = softmax_without_diagonal(F.normalize(teacher) @ F.normalize(teacher).T / 0.01, 1)
    q = softmax_without_diagonal(F.normalize(student) @ F.normalize(student).T / 0.1, 1)
    ours = ForgettingLoss()(student, teacher)
    torch.testing.assert_close(ours, -torch.xlogy(p, q).sum(1).mean())
    ours.backward()
    assert teacher.grad is None


@pytest.mark.parametrize(("views", "temperature"), [(4, 0.07), (20, 0.07), (3, 0.18)])
def test_the_loss_of_noise_is_predicted(views, temperature):
    loss = MCCLoss(temperature)
    assert loss(torch.randn(views, 100, 8192)) == pytest.approx(loss.of_noise(views, 100), rel=0.05)


@pytest.mark.parametrize(("batch", "temperature"), [(1, 0.5), (2, 0.1), (37, 0.5)])
def test_simclr_is_lightlys(batch, temperature):
    z = torch.randn(2, batch, 9, dtype=torch.float64, requires_grad=True)
    ours, theirs = SimCLRLoss(temperature)(*z), NTXentLoss(temperature)(*z)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, z), torch.autograd.grad(theirs, z))
