import pytest
import torch
from helpers import LABEL_FREE, LABELLED, TOP1, tiny, tiny_net

from avalanche_ssocl import online_benchmark, pretrain
from avalanche_ssocl.losses import MCCLoss, TCRLoss
from avalanche_ssocl.methods import PRETRAINING_METHODS as METHODS
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.runtime.files import load_state, save_state
from avalanche_ssocl.views import BatchedViews, recipes

pytestmark = pytest.mark.cuda


def test_views_and_losses_equal_the_cpus(shapes):
    views, images = BatchedViews(recipes.patches(16)), shapes.train.read().x
    draws, z = views.draw(len(images)), torch.randn(4, 50, 128)
    difference = views.render(images.cuda(), draws)[0].cpu() - views.render(images, draws)[0]
    assert difference.abs().mean() < 1e-4
    for loss in (MCCLoss(), TCRLoss()):
        torch.testing.assert_close(loss(z.cuda()).cpu(), loss(z), atol=1e-3, rtol=1e-4)


def test_a_photo_is_reduced_by_more_than_cudas_own_limit():
    encoder, photo = Encoder(tiny_net(), 16), torch.rand(1, 3, 2, 2).repeat_interleave(1000, 3)
    expected = encoder.preprocess(photo)
    torch.testing.assert_close(encoder.cuda().preprocess(photo).cpu(), expected)


@pytest.mark.parametrize("name", LABEL_FREE + LABELLED)
def test_strategies_train_resume_and_evaluate(name, shapes, tmp_path):
    benchmark = online_benchmark(shapes, batch_size=10, per_class=7)
    first, second = (tiny(name, device="cuda", precision="auto") for _ in range(2))
    first.train(benchmark.train_stream[:5])
    save_state(tmp_path / "state", first.state_dict())
    second.load_state_dict(load_state(tmp_path / "state"))
    assert second.eval(benchmark.test_stream)[TOP1] == first.eval(benchmark.test_stream)[TOP1]
    second.train(benchmark.train_stream[5:])
    assert second.images == 70 and second.eval(benchmark.test_stream)[TOP1] > 0


@pytest.mark.parametrize("method", METHODS)
def test_pretraining(method, shapes):
    encoder = pretrain(method, shapes, model=tiny_net(), epochs=1, device="cuda", progress=False)
    features = encoder(shapes.test.read().x)
    assert features.is_cuda and features.isfinite().all()
