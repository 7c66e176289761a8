import pytest
import torch
from lightly.utils.lars import LARS as LightlyLARS

from avalanche_ssocl.optim import LARS, Muon
from avalanche_ssocl.optim.muon import orthogonalise


def parameters():
    torch.manual_seed(0)
    conv = torch.randn(4, 3, 3, 3).contiguous(memory_format=torch.channels_last)
    tensors = conv, 100 * torch.randn(5, 4), torch.zeros(2, 2), torch.randn(5)
    return [tensor.double().requires_grad_() for tensor in tensors]


def test_clipped_lars_equals_the_formula():
    ours, expected = parameters(), [p.detach() for p in parameters()]
    optimizer, velocities = LARS(ours), [0] * 4
    for _ in range(4):
        for index, (p, w) in enumerate(zip(ours, expected, strict=True)):
            g = 30 * torch.randn(w.shape, dtype=w.dtype)
            p.grad = g.clone()
            if w.ndim > 1 and w.norm() > 0:
                r = min(1, 0.005 * w.norm() / (0.01 * (g.norm() + 1e-4 * w.norm() + 1e-8)))
                g = r * (g + 1e-4 * w)
            velocities[index] = 0.9 * velocities[index] + g
            w -= 0.01 * velocities[index]
        optimizer.step()
    torch.testing.assert_close(ours, expected)


def step_alike(first, second):
    for _ in range(4):
        for p, q in zip(*(o.param_groups[0]["params"] for o in (first, second)), strict=True):
            p.grad = torch.randn_like(p)
            q.grad = p.grad.clone()
        first.step()
        second.step()


def test_unclipped_lars_equals_lightly():
    ours, theirs = parameters(), parameters()
    step_alike(
        LARS(ours, 0.6, weight_decay=1e-6, trust=0.001, clip=False, adapt_vectors=True),
        LightlyLARS(theirs, 0.6, momentum=0.9, weight_decay=1e-6),
    )
    torch.testing.assert_close(ours, theirs)


def test_muon_is_adam_on_vectors():
    ours, theirs = parameters()[3:], parameters()[3:]
    muon = Muon(ours, 0.06, warmup=1)
    step_alike(muon, torch.optim.Adam(theirs, 0.01))
    torch.testing.assert_close(ours, theirs)


def test_muon_moves_a_filter_by_its_share_and_downhill():
    p = parameters()[0]
    before, p.grad = p.detach().clone(), torch.randn_like(p)
    Muon([p], 0.02, warmup=1).step()
    step = p.detach() - before
    assert step.norm() / before.norm() == pytest.approx(0.02)
    assert torch.cosine_similarity(step.flatten(), p.grad.flatten(), 0) < -0.8


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalise_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape)
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalise(matrix) @ vh.T
    torch.testing.assert_close(core, core.diagonal().diag(), atol=1e-4, rtol=0)
    assert ((core.diagonal() - 1).abs() < 0.35).all()


@pytest.mark.parametrize(
    ("scale", "expected"), [(1, 4 * 8**0.5), (50, 50), (1e9, 1e9 * 0.975**200)]
)
def test_muon_holds_a_growing_matrix_at_its_ceiling_and_lowers_a_grown_one(scale, expected):
    p = torch.nn.Parameter(torch.nn.functional.normalize(torch.randn(8, 30), dim=(0, 1)) * scale)
    muon = Muon([p], 0.1, warmup=1)
    for _ in range(200):
        p.grad = -p.detach() / p.detach().norm()
        muon.step()
    assert p.detach().norm() == pytest.approx(expected, rel=1e-3)
