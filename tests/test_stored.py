"""What was stored at format 2 still opens. Format 1 is in test_resume.py.

``python tests/test_stored.py FOLDER`` writes such samples, for when a new format is released.
"""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    LABEL_FREE,
    LABELLED,
    differences,
    experiences,
    relocate,
    ssocl,
    tiny,
    tiny_net,
    with_keys_of,
)

from avalanche_ssocl import load_classifier, load_encoder, save_encoder
from avalanche_ssocl.models import Encoder, FastNet
from avalanche_ssocl.runtime.files import load_state, save_state
from avalanche_ssocl.runtime.formats import read_result
from avalanche_ssocl.streams import synthetic_data

SAMPLES = Path(__file__).resolve().parent / "stored/format-2"
DATA = {"data": "synthetic", "per_class": 3, "test_size": 20, "precision": "float32"}
ENCODERS = {"plain": "NoneType", "run": "Readout", "blend": "Blend"}
TOLERANCE = {"atol": 1e-4, "rtol": 0}


def narrow(name, **options):
    if name in ("FastSSOCLStrategy", "SCALEStrategy"):
        options["head_widths"] = (16, 8)
    return tiny(name, **options)


def adapt(encoder, out):
    options = {"method": "ssocl-fast", "batch_size": 10, "mem_size": 15, "rehearsals": 1}
    options |= {"encoder": encoder, "set": "head_widths=[16,8]", "checkpoint_every": 2}
    return ssocl("run", out=out, **options, **DATA)


def stored_encoder(folder):
    return load_encoder(folder, tiny_net(seed=1) if folder.name == "blend" else None)


def write_samples(folder):
    folder.mkdir()
    images, labels = synthetic_data(2, 1, 16).train.read()[:2]
    for name in LABEL_FREE + LABELLED:
        strategy = narrow(name)
        strategy.train(experiences(images, labels))
        save_state(folder / f"{name}.safetensors", strategy.state_dict())

    blended = Encoder(tiny_net(), 16)
    pooled = blended.add_blend("0").pool(blended.feature_maps(images)).detach()
    blended.readout.fit(pooled, foreign=pooled[:1].repeat(2, 1))
    save_encoder(blended, folder / "blend")
    save_encoder(Encoder(FastNet(2), 16), folder / "plain")
    adapt(folder / "plain", folder / "run")
    ssocl("run", method="slda", encoder=folder / "plain", out=folder / "classifier", **DATA)
    for path in (*folder.glob("*/config.json"), *folder.glob("*/result.json")):
        relocate(path, encoder="plain")
    for path in (*folder.glob("*/*.png"), *folder.glob("*/.ssocl.lock")):
        path.unlink()

    expected = {"images": images[::5].clone()}
    expected |= {name: stored_encoder(folder / name)(expected["images"]) for name in ENCODERS}
    expected["classifier"] = list(load_classifier(folder / "classifier")(expected["images"]))
    save_state(folder / "expected.safetensors", expected)


@pytest.fixture(scope="module")
def expected():
    return load_state(SAMPLES / "expected.safetensors")


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_gives_the_features_that_it_gave(name, expected):
    encoder = stored_encoder(SAMPLES / name)
    assert type(encoder.readout).__name__ == ENCODERS[name]
    torch.testing.assert_close(encoder(expected["images"]), expected[name], **TOLERANCE)


def test_a_classifier_predicts_as_it_did(expected):
    prediction = load_classifier(SAMPLES / "classifier")(expected["images"])
    torch.testing.assert_close(list(prediction), expected["classifier"], **TOLERANCE)
    assert read_result(SAMPLES / "classifier")["config"]["method"] == "slda"


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*Strategy.*")), ids=lambda path: path.stem)
def test_a_strategy_loads_whole_and_carries_on(path, expected):
    state, strategy = load_state(path), narrow(path.stem)
    strategy.load_state_dict(state)
    assert not differences(state, with_keys_of(state, strategy.state_dict()))
    strategy.train(experiences(expected["images"], torch.arange(4)))
    assert strategy.images == 24


def test_an_unfinished_run_ends_as_it_did(expected, tmp_path):
    out = shutil.copytree(SAMPLES / "run", tmp_path / "out")
    for path in (out / "result.json", max(out.glob("checkpoint*")), *out.glob("encoder.*")):
        path.unlink()
    relocate(out / "config.json", encoder=SAMPLES / "plain")
    result = adapt(SAMPLES / "plain", out)
    assert (result["resumed_from"], result["updates"]) == (2, 3)
    features = load_encoder(out)(expected["images"])
    torch.testing.assert_close(features, expected["run"], **TOLERANCE)


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
