"""Streams in which only some images have labels."""

import pytest
import torch
from helpers import LABELLED, QUICK, experiences, ssocl, tiny, write_image
from torch.utils.data import TensorDataset

from avalanche_ssocl import live_stream, load_classifier, online_benchmark


@pytest.fixture
def sheet(shapes, tmp_path):
    """Two classes of twelve, of which five have labels."""
    batch, lines = shapes.train[:24].read(), ["path;label"]
    for index, (image, label) in enumerate(zip(batch.x, batch.y.tolist(), strict=True)):
        write_image(tmp_path / f"{index}.png", image)
        cell = ["", "-1", "-1,0", "#N/A"][index % 4] if index % 12 >= 5 else ["disc", "ring"][label]
        lines.append(f"{index}.png;{cell}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return tmp_path / "labels.csv"


def test_a_label_free_run_learns_from_all_and_a_classifier_from_the_labelled(sheet, tmp_path):
    result = ssocl("run", data=sheet, out=tmp_path / "free", **QUICK)
    assert result["classes"] == ["disc", "ring"]
    assert (result["images"], result["bank_size"], result["test_size"]) == (22, 8, 2)
    result = ssocl("run", method="slda", encoder=tmp_path / "free", data=sheet, out=tmp_path / "c")
    classifier = load_classifier(tmp_path / "c")
    assert classifier.classes == ["disc", "ring"] and len(classifier.examples) == 10
    options = {"method": "simsiam", "backbone": "fastnet-small", "epochs": 1}
    assert ssocl("pretrain", data=sheet, out=tmp_path / "p", **options)["images"] == 22


def test_test_images_do_not_come_back_without_their_labels(shapes, tmp_path):
    images = shapes.train.read().x
    lines = ["path,label,clip"]
    for index in range(20):  # Each class has five clips of two frames. The last is held out.
        write_image(tmp_path / f"{index}.png", images[index])
        lines.append(f"{index}.png,{'ab'[index // 10]},clip{index // 2}")
    extras = {"copy": (19, ""), "same-clip": (30, "clip9"), "other": (31, "clip0"), "own": (32, "")}
    for name, (index, clip) in extras.items():
        write_image(tmp_path / f"{name}.png", images[index])
        lines.append(f"{name}.png,,{clip}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    stream = online_benchmark(tmp_path / "labels.csv").train_stream.image_set.read()
    assert stream.x[stream.y < 0].equal(images[31:33]) and len(stream.y) == 18


def test_minus_one_beside_one_is_refused(tmp_path):
    for name in "ab":
        write_image(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text("path,label\na.png,-1\nb.png,+1\n")
    with pytest.raises(ValueError, match="-1 means no label"):
        online_benchmark(tmp_path / "labels.csv")


def test_a_pair_of_datasets_streams_every_image_once(shapes):
    train, test = shapes.train.read(), shapes.test.read()
    labels = torch.where(torch.arange(120) % 4 == 0, train.y, -1)
    pair = TensorDataset(train.x, labels), TensorDataset(test.x, test.y)
    for order in ("seq", "iid"):
        benchmark = online_benchmark(pair, order, 20)
        stream = benchmark.train_stream.image_set
        assert sorted(stream.rows.tolist()) == list(range(120))
        assert stream.labels.equal(labels[stream.rows]) and len(benchmark.data.train) == 30
        assert (stream.labels >= 0).view(6, 20).sum(dim=1).tolist() == [5] * 6


@pytest.mark.parametrize("name", LABELLED)
def test_unlabelled_images_change_no_classifier(name, shapes):
    train, test = shapes.train.read(), shapes.test.read()
    mixed = torch.stack([train.y, torch.full_like(train.y, -1)], dim=1).flatten()
    scores = []
    for x, y, batch in ((train.x, train.y, 10), (train.x.repeat_interleave(2, 0), mixed, 20)):
        strategy = tiny(name, train_mb_size=batch)
        strategy.train(experiences(train.x[:3], torch.full((3,), -1)))
        with pytest.warns(UserWarning, match="no training image has had a label"):
            strategy.eval(experiences(test.x, test.y))
        strategy.train(experiences(x, y), shuffle=False)
        scores.append(strategy.predict(test.x, 10))
    assert scores[0].isfinite().all()
    torch.testing.assert_close(*scores)


def test_a_classifier_refuses_data_without_any_label(sheet):
    listed = online_benchmark(sheet, unlabelled=True).train_stream
    for stream in (listed, live_stream(torch.rand(4, 3, 16, 16))):
        with pytest.raises(ValueError, match="SLDAStrategy needs labels"):
            tiny("SLDAStrategy").train(stream)
