import functools
import gc
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

# Avalanche is imported inside the fixtures, or xdist would load it before starting any worker.
ROOT = Path(__file__).parents[1]
GC_THRESHOLDS = gc.get_threshold()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)
    # A command that ran in this process has left its handler, on a stream that pytest has closed.
    log = logging.getLogger("avalanche_ssocl")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)
    gc.set_threshold(*GC_THRESHOLDS)  # With a command's own, earlier tests' models would pile up.


@pytest.fixture(autouse=True)
def own_imports(tmp_path_factory, monkeypatch):
    """Forget the scripts that a test imported: another test may have a file of the same name."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    folders = {tmp_path_factory.getbasetemp(), ROOT / "examples", ROOT / "benchmarks"}
    for name in set(sys.modules) - before:
        file = getattr(sys.modules[name], "__file__", None)
        if file and folders & set(Path(file).parents):
            del sys.modules[name]


@pytest.fixture(scope="session", autouse=True)
def default_shapes_rendered_once():
    """`--data synthetic` takes a second to draw. Any other count is drawn anew, and so tested."""
    from avalanche_ssocl.data import synthetic

    render, remembered = synthetic._render_split, functools.cache(synthetic._render_split)

    def render_split(split, count, size):
        if (split, count) in (("train", 1000), ("test", 200)):
            return remembered(split, count, size).clone()
        return render(split, count, size)

    synthetic._render_split = render_split


def pytest_collection():
    gc.disable()  # Importing the libraries makes many objects, and little garbage.


def pytest_collection_finish():
    gc.freeze()  # No later search for garbage has to go through them.
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shapes():
    from avalanche_ssocl.streams import synthetic_data

    return synthetic_data(per_class=12, test_per_class=6, size=16)


@pytest.fixture(scope="session")
def folder(tmp_path_factory, shapes):
    """The shapes as train/CLASS/ and test/CLASS/ files. Tests must not change it."""
    from helpers import write_class_folders

    root = tmp_path_factory.mktemp("data") / "shapes"
    write_class_folders(root / "train", shapes.train, shapes.classes)
    write_class_folders(root / "test", shapes.test, shapes.classes)
    return root


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SSOCL_DATA"):
        pytest.skip("set SSOCL_DATA to a folder of image archives")
    return Path(os.environ["SSOCL_DATA"])


@pytest.fixture(scope="session")
def unpacked(real_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("real")

    def unpack(name):
        if not (root / name).exists():
            subprocess.run(["tar", "xf", real_data / f"{name}.tar.xz", "-C", root], check=True)
        return root / name

    return unpack
