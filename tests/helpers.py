import json
from pathlib import Path

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import avalanche_ssocl
from avalanche_ssocl.evaluation import OnlineAccuracy, make_evaluator
from avalanche_ssocl.experiments.cli import main
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.testing import differences as differences

NAMES = [reference.partition(":")[2] for reference in METHODS.values()]
LABELLED = [name for name in NAMES if getattr(avalanche_ssocl, name).needs_labels]
# SimSiamStrategy is MinRedStrategy with other defaults, which tiny() replaces.
LABEL_FREE = [name for name in NAMES if name not in (*LABELLED, "SimSiamStrategy")]
TOP1 = "Top1/eval_phase/test_stream"


def tiny_net(norm=True, seed=0):
    torch.manual_seed(seed)
    stage = lambda i, o: nn.Sequential(  # noqa: E731
        nn.Conv2d(i, o, 3, 2, 1), nn.BatchNorm2d(o) if norm else nn.Identity(), nn.ReLU()
    )
    return nn.Sequential(stage(3, 8), stage(8, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def tiny(name="SSOCLStrategy", norm=True, **options):
    """A strategy that is small enough to train in a moment."""
    defaults = {"seed": 0, "train_mb_size": 10, "precision": "float32"}
    if "model" not in options:
        defaults["model"] = tiny_net(norm)
    if "evaluator" not in options:
        defaults["evaluator"] = make_evaluator(OnlineAccuracy())
    if name in LABEL_FREE:
        defaults |= {"mem_size": 25, "rehearsals": 2}
        defaults |= {} if callable(options.get("transform")) else {"n_views": 2}
    if name in ("SSOCLStrategy", "EMPSSLStrategy"):
        defaults["head_widths"] = (32, 32, 16)
    if issubclass(getattr(avalanche_ssocl, name), avalanche_ssocl.ReplayStrategy):
        defaults["head_widths"] = (32, 16)
    if name in ("MinRedStrategy", "SimSiamStrategy"):
        defaults |= {"head_width": 32, "predictor_width": 16}
    if name == "REMINDStrategy":
        defaults |= {"prefix": 15, "replay": 4}
    if name == "RidgeStrategy":
        defaults["width"] = 32
    if name in ("OnlineSoftmaxStrategy", "REMINDStrategy"):
        defaults["mem_size"] = 40
    return getattr(avalanche_ssocl, name)(**defaults | options)


def experiences(*tensors):
    """One ordinary Avalanche experience, as a stream."""
    return benchmark_from_datasets(train=[AvalancheDataset([TensorDataset(*tensors)])]).train_stream


def with_keys_of(old, new):
    """``new`` without the entries that later formats have added."""
    if isinstance(old, dict):
        return {key: with_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list | tuple) and len(old) == len(new):
        return [with_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def relocate(path, **places):
    """Name other places for the data or the encoder in a config.json or result.json."""
    stored = json.loads(path.read_text())
    stored.get("config", stored).update(places)
    path.write_text(json.dumps(stored, default=str))


def write_image(path, image=None, value=0):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((16, 16, 3), value, np.uint8) if image is None else image.permute(1, 2, 0)
    Image.fromarray(np.asarray(pixels)).save(path, format="PNG")


def write_class_folders(root, images, classes):
    batch = images.read()
    for index, (image, label) in enumerate(zip(batch.x, batch.y, strict=True)):
        write_image(root / classes[label] / f"{index}.png", image)


def arguments(command, *positional, **options):
    flags = {
        f"--{name.replace('_', '-')}": value for name, value in options.items() if value is not None
    }
    given = [name if value is True else f"{name}={value}" for name, value in flags.items()]
    return [command, *map(str, positional), *given]


def ssocl(command, *positional, **options):
    """Run a command in this process, and return its result.json if it writes one."""
    assert main(arguments(command, *positional, **options)) == 0
    result = Path(options["out"], "result.json")
    return json.loads(result.read_text()) if result.exists() else None


def refusal(capsys, command, *positional, **options):
    """The one line with which a command fails."""
    assert main(arguments(command, *positional, **options)) == 2
    errors = capsys.readouterr().err
    assert "Traceback" not in errors
    (line,) = [line for line in errors.splitlines() if line.startswith("ssocl: error")]
    return line


QUICK = {"method": "ssocl-fast", "batch_size": 10, "rehearsals": 1, "mem_size": 30}
QUICK["backbone"] = "fastnet-small"
