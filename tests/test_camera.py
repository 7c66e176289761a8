"""From a camera's frames to a classifier: carrying on, predicting and exporting."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import QUICK, refusal, ssocl, write_image
from test_streams import write_video

from avalanche_ssocl import load_classifier, load_encoder, video_frames
from avalanche_ssocl.heads.calibration import calibration_error, fit_temperature
from avalanche_ssocl.methods import METHODS
from avalanche_ssocl.runtime.plugging import find
from avalanche_ssocl.streams import synthetic_data

LABEL_FREE = [name for name in METHODS if not find("method", name, METHODS).needs_labels]
LABELLED = [name for name in METHODS if name not in LABEL_FREE]
NARROW = {"head_widths": [16, 16], "head_width": 16}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    root = tmp_path_factory.mktemp("days")
    for index, frame in enumerate(synthetic_data(4, 1, 16).train.read().x):
        for folder in ("both", "monday" if index < 20 else "tuesday"):
            write_image(root / folder / f"{index}.png", frame)
    return root


@pytest.fixture(scope="module")
def encoder(days):
    ssocl("run", data=days / "both", out=days / "encoder", framing="centre", **QUICK)
    return days / "encoder"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("method", LABEL_FREE)
def test_two_days_end_as_one_unbroken_stream(method, days, tmp_path):
    known = find("method", method, METHODS).defaults()
    narrow = next(f"{key}={value}" for key, value in NARROW.items() if key in known)
    options = QUICK | {"method": method, "mem_size": 15, "seed": 3, "set": narrow}
    for name in ("both", "monday"):
        ssocl("run", data=days / name, out=tmp_path / name, **options)
    before = contents(tmp_path / "monday")
    result = ssocl(
        "run", data=days / "tuesday", continue_from=tmp_path / "monday", out=tmp_path / "t"
    )
    assert (
        contents(tmp_path / "t")["encoder.safetensors"]
        == contents(tmp_path / "both")["encoder.safetensors"]
    )
    assert (result["images"], result["batches"]) == (20, 2) and contents(
        tmp_path / "monday"
    ) == before


def test_a_continued_run_resumes_and_can_be_continued(days, encoder, tmp_path, capsys):
    options = {"data": days / "both", "continue_from": encoder, "checkpoint_every": 1}
    ssocl("run", out=tmp_path / "a", **options)
    whole = contents(tmp_path / "a")["encoder.safetensors"]
    (tmp_path / "a/result.json").unlink()
    max((tmp_path / "a").glob("checkpoint*")).unlink()
    assert ssocl("run", out=tmp_path / "a", **options)["resumed_from"] == 3
    assert contents(tmp_path / "a")["encoder.safetensors"] == whole
    options["continue_from"] = tmp_path / "a"
    assert ssocl("run", out=tmp_path / "b", rehearsals=2, **options)["updates"] == 4 + 4 + 8
    assert load_encoder(tmp_path / "b").framing.part == "centre"
    assert "learning: all" in capsys.readouterr().err
    for change, message in [
        ({"lr": 1}, "only these can change"),
        ({"method": "scale"}, "use --encoder"),
        ({"image_size": 32}, "cannot change"),
        ({"out": tmp_path / "a"}, "give a new --out"),
        ({"continue_from": tmp_path}, "no finished ssocl run"),
    ]:
        assert message in refusal(capsys, "run", **{"out": tmp_path / "c"} | options | change)


def test_our_own_encoder_goes_on_learning_and_a_pretrained_one_is_spared(
    days, encoder, tmp_path, capsys
):
    options = {"data": days / "both", "backbone": "fastnet-small"}
    ssocl("pretrain", method="swav", epochs=0, out=tmp_path / "p", **options)
    for source, lr, phrase in ((encoder, 0.016, "all"), (tmp_path / "p", 0.0001, "the last")):
        options = QUICK | {"data": days / "both", "encoder": source, "backbone": None}
        assert ssocl("run", out=tmp_path / str(lr), **options)["settings"]["lr"] == lr
        assert f"learning: {phrase}" in capsys.readouterr().err
        assert load_encoder(tmp_path / str(lr)).pretrained == (source is not encoder)


def films(folder):
    frames = list(np.random.default_rng(0).integers(0, 255, (30, 32, 48, 3), np.uint8))
    (folder / "later").mkdir(parents=True)
    for name, part in (
        ("clip2.mp4", frames[:8]),
        ("clip10.MOV", frames[8:15]),
        ("later/a.mkv", frames[15:]),
    ):
        write_video(folder / name, part)
    return [folder / name for name in ("clip2.mp4", "clip10.MOV", "later/a.mkv")]


def test_a_folder_of_videos_is_one_stream(tmp_path, capsys):
    expected = [frame for file in films(tmp_path / "v") for frame in video_frames(file)]
    np.testing.assert_array_equal(list(video_frames(tmp_path / "v", skip=9)), expected[9:])
    assert ssocl("run", data=tmp_path / "v", out=tmp_path / "v/out", **QUICK)["images"] == 30
    (tmp_path / "v/clip2.mp4").unlink()
    assert "have changed" in refusal(
        capsys, "run", data=tmp_path / "v", out=tmp_path / "v/out", **QUICK
    )


def colours(root, names, count=5):
    """Noisy images of one colour for each class."""
    for name, colour in names.items():
        for index in range(count):
            image = torch.tensor(colour).view(3, 1, 1) + torch.randint(30, (3, 16, 16))
            write_image(root / name / f"{index}.png", image.byte())
    return root


FIRST = {"=red": (200, 0, 0), "green": (0, 200, 0)}
LATER = {"blue": (0, 0, 200)}


def predictions(model, data, out, **options):
    ssocl("predict", model=model, data=data, out=out, **options)
    return list(csv.DictReader(out.read_text().splitlines()))


@pytest.mark.parametrize("method", LABELLED)
def test_five_images_a_class_and_a_class_added_later(method, encoder, tmp_path):
    count = 60 if method in ("softmax", "remind") else 5  # These take one small step an image.
    data = colours(tmp_path / "data", FIRST, count)
    first = ssocl("run", method=method, encoder=encoder, data=data, out=tmp_path / "a", order="iid")
    assert first["images"] == len(list(data.rglob("*.png")))
    new = colours(tmp_path / "new", FIRST | LATER, 2)
    before = predictions(tmp_path / "a", new, tmp_path / "p.csv")
    assert list(before[0])[:3] == ["path", "label", "confidence"]
    assert [row["label"] for row in before if "blue" not in row["path"]] == ["'=red"] * 2 + [
        "green"
    ] * 2
    novelty = [float(row["novelty"]) for row in before]
    assert min(novelty[2:4]) > 2 * max(novelty[:2] + novelty[4:])

    colours(data, LATER, count)  # Beside the classes that it knows.
    second = ssocl("run", data=data, continue_from=tmp_path / "a", out=tmp_path / "b")
    assert second["images"] == first["images"] // 2
    after = predictions(tmp_path / "b", new, tmp_path / "p.csv")
    assert [row["label"] for row in after] == ["'=red"] * 2 + ["blue"] * 2 + ["green"] * 2
    assert all(0.3 < float(row["confidence"]) <= 1 for row in after)


@pytest.fixture(scope="module")
def classifier(encoder, folder):
    result = ssocl(
        "run",
        method="slda",
        encoder=encoder,
        data=folder,
        out=encoder.with_name("c"),
        precision="float32",
    )
    return encoder.with_name("c"), result


def test_the_saved_classifier_scores_as_its_run_did(classifier, shapes, tmp_path):
    model, test = load_classifier(classifier[0]), shapes.test.read()
    right = np.array(model.names(model(test.x))) == np.array(shapes.classes)[test.y]
    assert 100 * right.mean() == pytest.approx(classifier[1]["top1"], abs=0.01)
    assert classifier[1]["images"] == 120  # A test split of the user's own is never learned.


def test_predictions_for_videos_and_refusals(classifier, encoder, tmp_path, capsys):
    files = films(tmp_path / "v")
    rows = predictions(classifier[0], tmp_path / "v", tmp_path / "p.csv", frame_stride=5)
    places = [
        (files[0], 0),
        (files[0], 5),
        (files[1], 0),
        (files[1], 5),
        *((files[2], n) for n in (0, 5, 10)),
    ]
    assert [(row["path"], int(row["frame"])) for row in rows] == [(str(f), n) for f, n in places]
    options = {"model": classifier[0], "data": files[0], "out": tmp_path / "labels.csv"}
    assert "holds no classifier" in refusal(capsys, "predict", **options | {"model": encoder})
    options["out"].write_text("path,label\n")
    assert "not written by" in refusal(capsys, "predict", **options)


def test_temperature_scaling_finds_the_true_temperature():
    logits = 3 * torch.randn(5000, 10)
    labels = logits.softmax(dim=1).multinomial(1)[:, 0]
    assert fit_temperature(7 * logits, labels) == pytest.approx(7, rel=0.1)
    certain = 100 * torch.eye(4)
    assert (certain / fit_temperature(certain, torch.arange(4))).softmax(dim=1).max() < 0.9
    confidence, right = torch.tensor([0.9, 0.9, 0.5, 0.5]), torch.tensor([1, 0, 1, 1])
    assert calibration_error(confidence, right) == pytest.approx((2 * 0.4 + 2 * 0.5) / 4)


STRANGER = """
import json, sys
import numpy as np, onnxruntime, torch
found = {}
for kind in ("encoder", "classifier"):
    program = torch.export.load(f"{kind}.pt2").module()
    session = onnxruntime.InferenceSession(f"{kind}.onnx")
    for name, x in np.load("images.npz").items():
        found[f"{kind} pt2 {name}"] = [y.tolist() for y in program(torch.from_numpy(x))]
        found[f"{kind} onnx {name}"] = [y.tolist() for y in session.run(None, {"images": x})]
found["about"] = json.loads(session.get_modelmeta().custom_metadata_map["avalanche-ssocl"])
assert "avalanche_ssocl" not in sys.modules
print(json.dumps(found))
"""


@pytest.mark.filterwarnings("error:No complete tensor")
def test_exports_agree_with_us_in_a_process_of_their_own(classifier, encoder, shapes, tmp_path):
    for kind, source in (("encoder", encoder), ("classifier", classifier[0])):
        for suffix in ("pt2", "onnx"):
            ssocl("export", model=source, out=tmp_path / f"{kind}.{suffix}")
    large = synthetic_data(1, 1, 64).train.read().x
    images = {
        "same": shapes.test.read().x[::7],
        "wide": large[:1, :, :40],
        "tall": large[..., 9:57],
    }
    np.savez(tmp_path / "images.npz", **{k: x.contiguous().numpy() for k, x in images.items()})
    found = json.loads(subprocess.check_output([sys.executable, "-c", STRANGER], cwd=tmp_path))
    ours = load_classifier(classifier[0])
    assert found["about"]["classes"] == ours.classes
    for name, x in images.items():
        tolerance = 1e-4 if name == "same" else 0.01  # Our own resize works in 8 bits.
        for form in ("pt2", "onnx"):
            (features,) = found[f"encoder {form} {name}"]
            np.testing.assert_allclose(features, ours.encoder(x), atol=tolerance)
            label, confidence, novelty = found[f"classifier {form} {name}"]
            np.testing.assert_allclose(confidence, ours(x).confidence, atol=10 * tolerance)
            np.testing.assert_allclose(novelty, ours(x).novelty, atol=2 * tolerance)
            assert name != "same" or label == ours(x).label.tolist()
