"""The work-arounds, the order of imports, and what a command has to load."""

import ast
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import QUICK, arguments, ssocl, tiny
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2

import avalanche_ssocl
from avalanche_ssocl.data import load_data
from avalanche_ssocl.runtime import compat
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision

LAYERS = """
    methods runtime plotting
    views models losses buffers optim objectives heads data learning pretraining
    avalanche_compat streams plugins evaluation strategies testing
    experiments reports
""".split()  # noqa: SIM905
PACKAGE = Path(avalanche_ssocl.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path) if layer in LAYERS else ():
            library, part, *_ = *name.split("."), None
            upwards = library == "avalanche_ssocl" and part in LAYERS[LAYERS.index(layer) + 1 :]
            too_low = library == "avalanche" and LAYERS.index(layer) < LAYERS.index(
                "avalanche_compat"
            )
            if upwards or too_low:
                wrong.append(name)
        assert layer in (*LAYERS, "__init__", "__main__")
    assert wrong == ["avalanche_ssocl.reports.page.write_report"]  # The command's own entry.


def test_embed_and_eval_load_nothing_heavier_than_torch(folder, tmp_path):
    options = QUICK | {"backbone": "resnet18", "per_class": 1, "test_size": 10}
    ssocl("run", data=folder, out=tmp_path / "run", **options)
    shared = {"encoder": tmp_path / "run", "data": folder}
    commands = [
        arguments("embed", out=tmp_path / "a.npz", **shared),
        arguments("eval", out=tmp_path / "eval", **shared),
    ]
    heavy = {"avalanche", "lightly", "torchvision", "torch._dynamo", "matplotlib", "pandas"}
    code = "import sys; from avalanche_ssocl.experiments.cli import main;"
    code += f"print([main(c) for c in {commands}], {heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith(
        "[0, 0] set()\n"
    )


@pytest.mark.parametrize("kind", [transforms.Normalize, v2.Normalize])
def test_normalisation_is_skipped_in_one_thread_and_block(kind):
    normalise, x, elsewhere = kind([1.0], [2.0]), torch.zeros(1, 2, 2), []
    with compat.without_normalisation(), compat.without_normalisation():
        thread = threading.Thread(target=lambda: elsewhere.append(normalise(x)))
        thread.start()
        thread.join()
        assert normalise(x).equal(x) and not nn.modules.module._global_forward_hooks
    assert elsewhere[0].equal(x - 0.5) and normalise(x).equal(x - 0.5)
    assert "__call__" not in vars(kind)


@pytest.mark.parametrize("name", ["efficientnet_b0", "regnety_002", "resnet18"])
def test_synchronised_batch_norm_keeps_timms_activations(name):
    network, x = timm.create_model(name, num_classes=0).eval(), torch.randn(2, 3, 32, 32)
    before = network(x)
    compat.synchronise_batch_norm(network)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    torch.testing.assert_close(network.eval()(x), before)


def test_a_strided_convolution_on_one_pixel_gets_the_right_gradient():
    """Its outer taps see only padding. In bfloat16, oneDNN fills them with stale memory."""
    last = nn.Conv2d(64, 64, 3, 2, 1)
    model = nn.Sequential(nn.Conv2d(3, 64, 16, 16), last, nn.Flatten())
    strategy = tiny(model=model, precision="bfloat16", image_size=16)
    for _ in range(5):
        stale = [torch.full((size,), 1e10) for size in (64 * 64 * 9, 64 * 32 * 9)]
        del stale
        images = torch.randint(256, (20, 3, 16, 16), dtype=torch.uint8)
        assert strategy.learner.step(images, after_backward=lambda: check(last.weight.grad)).applied


def check(gradient):
    assert gradient[:, :, 1, 1].any() and gradient.count_nonzero() <= 64 * 64


def test_edits_in_place_are_counted():
    x = torch.zeros(2)
    assert (compat.edit_count(x), compat.edit_count(x.add_(0))) == (0, 1)


def test_only_one_process_at_a_time_fetches_cifar(tmp_path, monkeypatch):
    inside, most = [], []

    class Download:
        base_folder, classes, targets = "batches", ("a", "b"), (0, 1)
        data = np.zeros((2, 4, 4, 3), np.uint8)

        def __init__(self, root, train, download):
            inside.append(self)
            time.sleep(0.02)
            most.append(len(inside))
            inside.remove(self)

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", Download)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: load_data("cifar10", tmp_path / "new"), range(3)))
    assert most == [1] * 6


def test_mps_is_a_device_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(ValueError, match="not available"):
        resolve_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert resolve_precision("auto", resolve_device("mps")) == "float32"
