"""Folders, label sheets and dataset pairs, as people really have them."""

import itertools
import logging
import os

import numpy as np
import pytest
import torch
from helpers import QUICK, TOP1, ssocl, tiny, tiny_net, write_image
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from avalanche_ssocl import online_benchmark
from avalanche_ssocl.data import decoding
from avalanche_ssocl.streams import avalanche_dataset, load_data

_serial = itertools.count()


def fill(root, *folders, count=5, name="{}.png"):
    """Put different images in each folder."""
    for folder, index in itertools.product(folders, range(count)):
        colour = torch.tensor(list(next(_serial).to_bytes(3, "little")), dtype=torch.uint8)
        write_image(root / folder / name.format(index), colour.view(3, 1, 1).expand(3, 8, 8))
    return root


def places(data, images, root):
    """Each class's folders under ``root``."""
    found = {}
    for row, label in zip(images.rows.tolist(), images.labels.tolist(), strict=True):
        place = os.path.relpath(os.path.dirname(images.source.paths[row]), root)
        found.setdefault(data.classes[label], set()).add(place)
    return found


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("Training/{}", "Testing/{}", []),
        ("pets/train/{}", "pets/test/{}", []),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", ["seg_pred/seg_pred"]),
        ("Final_Training/Images/{}", "Final_Test/Images/{}", []),
        ("training_set/{}", "validationSet/{}", ["unlabeled"]),
        ("train/{}/images", "val/{}", ["test/unknown", "docs"]),
        ("train/{}", "valid/{}", ["test"]),
        ("{}/train", "{}/test", []),
        ("trn/{}", "tst/{}", []),
    ],
)
def test_splits_are_found_however_they_are_named(train, test, others, tmp_path):
    classes = ["bullet_train", "cat", "train"]
    fill(tmp_path, *(split.format(name) for split in (train, test) for name in classes), *others)
    data = load_data(tmp_path)
    assert data.classes == classes
    assert places(data, data.train, tmp_path) == {name: {train.format(name)} for name in classes}
    assert places(data, data.test, tmp_path) == {name: {test.format(name)} for name in classes}
    assert ("not used" in data.summary()) == bool(others)


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "train"],
        ["test_tube", "train"],
        ["car", "test", "train"],
        ["car/clip1", "car/clip2", "train/clip1", "train/clip2"],
        ["fist", "palm", "thumbs"],
        ["00000", "00001", "00042"],
        ["7", "1999", "2026"],
    ],
)
def test_names_that_only_look_special_are_classes(folders, tmp_path):
    data = load_data(fill(tmp_path, *folders))
    assert data.classes == list(dict.fromkeys(folder.split("/")[0] for folder in folders))
    assert len(data.train) + len(data.test) == 5 * len(folders)


@pytest.mark.parametrize(
    "folders",
    [
        ["2026-05-01", "2026-05-02 beach", "2026_05_10"],
        ["DCIM/100CANON", "DCIM/101CANON"],
        ["100APPLE"],
        ["2026/05/09", "2026/05/10"],
        ["20260501", "20260502_120000"],
        ["cam1/day1", "cam1/day2", "cam2/day1"],
        ["1712345678", "1712349999000"],
        ["monday", "tuesday"],
        [".", "extra"],
    ],
)
def test_recordings_are_streamed_whole_and_in_order_without_labels(folders, tmp_path):
    benchmark = online_benchmark(fill(tmp_path, *folders, count=11))
    stream = benchmark.train_stream.images
    expected = [str(tmp_path / folder / f"{i}.png") for folder in folders for i in range(11)]
    assert [stream.source.paths[row] for row in stream.rows.tolist()] == expected
    assert benchmark.classes == [] and len(benchmark.test_stream) == 0


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["val/a", "val/b", "test/a", "test/b"], "no train folder"),
        (["train/a", "train/b", "other/a", "other/b"], "could be the training split, or a class"),
        (["train1/a", "train2/a", "test/a"], "several training folders"),
        (["2026-05-01", "2026-05-02", "favourites"], "mixes recordings"),
        ([".", "a", "b"], "5 loose images"),
        (["fit/cat", "fit/dog", "check/Cat", "check/Dog"], "either level could be the classes"),
        (["photos", "thumbs"], "forms of the same images"),
        (["train/images", "train/masks", "test/images"], "forms of the same images"),
    ],
)
def test_ambiguous_folders_are_refused_unless_unlabelled(folders, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_data(fill(tmp_path, *folders))
    assert len(load_data(tmp_path, unlabelled=True).train) == 5 * len(folders)


def test_test_classes_are_matched_by_name(tmp_path):
    fill(tmp_path, "train/bird", "train/tree_frog", "train/07", "train/A", "train/a")
    data = load_data(fill(tmp_path, "test/Bird", "test/Tree Frog", "test/7", "test/a"))
    expected = {"07": {"test/7"}, "a": {"test/a"}, "bird": {"test/Bird"}}
    assert places(data, data.test, tmp_path) == expected | {"tree_frog": {"test/Tree Frog"}}


@pytest.mark.parametrize(
    ("names", "message"), [("cat dogs", "'dogs' has no training"), ("0 1", "no test class")]
)
def test_test_classes_under_other_names_are_refused(names, message, tmp_path):
    fill(tmp_path, "train/cat", "train/dog", *(f"test/{name}" for name in names.split()))
    with pytest.raises(ValueError, match=message):
        load_data(tmp_path)


def test_tiny_imagenets_own_layout(tmp_path):
    fill(tmp_path, "train/n01/images", "train/n02/images", "val/images", "test/images", count=3)
    lines = ["2.png\tn01\t0\t0\t9\t9", "0.png\tn02\t0\t0\t9\t9", "1.png\tn02\t0\t0\t9\t9"]
    (tmp_path / "val/val_annotations.txt").write_text("\n".join(lines))
    data = load_data(tmp_path)
    assert [os.path.basename(path) for path in data.test.source.paths] == [
        "2.png",
        "0.png",
        "1.png",
    ]
    assert (data.classes, data.test.labels.tolist()) == (["n01", "n02"], [0, 1, 1])


def test_thumbnails_links_and_our_own_output_are_not_data(tmp_path, capsys):
    fill(tmp_path, "cat", "cat/thumbs", "dog")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    first = ssocl("run", data=tmp_path, out=tmp_path / "runs/a", **QUICK)
    assert "8 training and 2 test images in 2 classes (cat, dog)" in capsys.readouterr().err
    ssocl("report", tmp_path / "runs", out=tmp_path / "report")
    second = ssocl("run", data=tmp_path, out=tmp_path / "cat", **QUICK)
    assert second["config"] == first["config"] and first["classes"] == ["cat", "dog"]
    assert load_data(tmp_path).digest() == first["config"]["data_digest"]


def test_unread_pictures_are_counted_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_formats", lambda: decoding._FORMATS)  # Without the extra.
    fill(tmp_path, "cat", "dog")
    for name in ("cat/a.HEIC", "dog/b.CR2", "dog/notes.txt"):
        (tmp_path / name).write_text("x")
    write_image(tmp_path / "preview.png")
    data = load_data(tmp_path)
    reasons = {os.path.basename(path): why for path, why in data.skipped.items()}
    assert reasons.keys() == {"a.HEIC", "b.CR2", "preview.png"} and "[heic]" in reasons["a.HEIC"]
    assert "skipped: 3 files" in data.summary() and "1 .txt" in data.summary()
    fill(tmp_path, "bird", count=1, name="{}.heic")
    with pytest.raises(ValueError, match=r"'bird' has no readable image.*\[heic\]"):
        load_data(tmp_path)


def test_python_users_see_the_summary(folder, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("avalanche_ssocl"), "handlers", [])
    logging.getLogger("avalanche_ssocl").setLevel(logging.NOTSET)
    online_benchmark(folder)
    assert "120 training and 60 test images in 10 classes" in capsys.readouterr().err


def coloured(root, *names):
    """Train and test folders in which each class is its own colour."""
    for name, split, shade in itertools.product(names, ("train", "test"), range(3)):
        pixels = np.array(Image.new("RGB", (16, 16), name)) // 2 + shade + 9 * (split == "test")
        write_image(
            root / split / name / f"{shade}.png", torch.tensor(pixels).byte().permute(2, 0, 1)
        )
    return online_benchmark(root)


@pytest.mark.parametrize("name", ["SLDAStrategy", "SSOCLStrategy"])
def test_a_learner_knows_a_class_by_name_in_every_folder(name, tmp_path):
    first, second = (
        coloured(tmp_path / "a", "lime", "red"),
        coloured(tmp_path / "b", "blue", "Lime"),
    )
    strategy, resumed = tiny(name), tiny(name)
    strategy.train(first.train_stream)
    resumed.load_state_dict(strategy.state_dict())
    resumed.train(second.train_stream)
    both = coloured(tmp_path / "c", "blue", "lime", "red")
    results = resumed.eval(both.test_stream)
    if name == "SLDAStrategy":
        assert results[TOP1] == 1
    else:
        assert resumed.probe.sample[:][1].tolist() == [0] * 3 + [1] * 3 + [2] * 3 + [0] * 3


def test_a_bank_is_matched_to_the_test_set_by_name(tmp_path):
    coloured(tmp_path / "a", "blue", "lime", "red")
    tests = coloured(tmp_path / "b", "lime", "red").test_stream
    assert tiny(knn_bank=ImageFolder(tmp_path / "a/train")).eval(tests)[TOP1] == 1
    nameless = tiny(knn_bank=avalanche_dataset(load_data(tmp_path / "b").train))
    nameless.train(online_benchmark(tmp_path / "a").train_stream[:1])
    nameless.model.load_state_dict(tiny_net().state_dict())
    assert nameless.eval(tests)[TOP1] == 1
    with pytest.raises(ValueError, match="no test class"):
        tiny(knn_bank=coloured(tmp_path / "c", "cyan", "pink").data.train).eval(tests)
    for labels in ([77, 5000], ["dog", "cat"]):
        items = [(torch.full((3, 16, 16), y / 9), labels[y]) for y in (0, 1)]
        assert tiny(knn_bank=items).eval(online_benchmark((items, items)).test_stream)[TOP1] == 1


ROWS = [
    ["path", "label", "split"],
    ["img/2.png", "NA", "train"],
    ["img/0.png", "é, or e", "train"],
    ["img/1.png", "NA", "train"],
    ["img/3.png", "é, or e", "test"],
]


def sheet(rows=ROWS, separator=",", end="\n"):
    quoted = ([f'"{cell}"' if separator in cell else cell for cell in row] for row in rows)
    return "".join(separator.join(row) + end for row in quoted)


@pytest.mark.parametrize(
    "content",
    [
        sheet().encode(),
        sheet(separator=";", end="\r\n").encode("utf-8-sig"),
        sheet(separator="\t", end="\r\n").encode("utf-16"),
        sheet(end="\r").replace("img/", ".\\img\\").encode(),
        ("sep=;\nMy photos;;\n\n" + sheet(separator=";", end=";;\n;;\n\n")).encode(),
        sheet([[" File Name", "Class ", "SPLIT"], *ROWS[1:], ROWS[1]], "|").encode(),
        sheet([[str(index), *row[::-1]] for index, row in enumerate(ROWS)]).encode(),
    ],
)
def test_a_label_sheet_as_spreadsheets_save_it(content, tmp_path):
    (fill(tmp_path, "img") / "labels.csv").write_bytes(content)
    data = load_data(tmp_path / "labels.csv")
    names = [os.path.basename(path) for path in data.train.source.paths]
    assert (data.classes, names) == (["NA", "é, or e"], ["2.png", "1.png", "0.png"])
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0, 0, 1], [1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nimg/0.png,cat", "needs a header"),
        ("path,label\nimg/0.png,cat\n\nimg/9.png,cat", "line 4: there is no image 'img/9.png'"),
        ("path,split,label\nimg/0.png,train,cat\nimg/1.png,test", "line 3 has no label"),
        ("path,label\nimg/0.png,cat\nimg/0.png,dog", "line 3: img/0.png is listed before"),
        ("path,label\nimg/0.png,cat\nimg/1.png,Cat", "'Cat' is also written 'cat'"),
        ("path,label\nimg/0.png,cat, tabby", "more cells than the header"),
        ("path,label,split\nimg/0.png,cat,maybe", "train, val or test"),
        ("path,label,split,clip\nimg/0.png,a,train,v\nimg/1.png,a,test,v", "'v' is in both"),
        ("path,label\nimg/0.png,caf\xe9", "CSV UTF-8"),
    ],
)
def test_mistakes_in_a_label_sheet_are_named(text, message, tmp_path):
    (fill(tmp_path, "img") / "labels.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_data(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("item", "classes"),
    [
        (lambda x, y: (x, ["cat", "dog"][y]), ["cat", "dog"]),
        (lambda x, y: (x, np.array([b"cat", b"dog"])[y]), ["cat", "dog"]),
        (lambda x, y: (x, torch.eye(2)[y]), ["0", "1"]),
        (lambda x, y: (x, np.array([y], np.uint8)), ["0", "1"]),
        (lambda x, y: (x, float(y)), ["0", "1"]),
        (lambda x, y: (x, [77, 20260501][y]), ["77", "20260501"]),
        (lambda x, y: {"image": Image.new("L", (8, 8)), "label": y, "id": 3}, ["0", "1"]),
    ],
)
def test_labels_in_any_form(item, classes):
    train, test = ([item(torch.rand(3, 8, 8), y) for y in ys] for ys in ([1, 0, 1, 0], [1]))
    benchmark = online_benchmark((train, test))
    assert benchmark.classes == classes
    assert benchmark.train_stream[0].image_set.read().y.tolist() == [0, 0, 1, 1]
    assert benchmark.test_stream[0].dataset[0][1] == 1


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (lambda x, i: (x, i / 3), "not a whole number"),
        (lambda x, i: (x, torch.ones(3)), "one-hot"),
        (lambda x, i: (x, i - 1), "image 0 has no label"),
        (lambda x, i: (x, i % 2, i // 4), "several tasks use the same labels"),
        (lambda x, i: {"image": x, "breed": i}, "keys image, breed"),
    ],
)
def test_labels_that_name_no_class_are_refused_unless_unlabelled(item, message):
    items = [item(torch.rand(3, 8, 8), index) for index in range(8)]
    with pytest.raises(ValueError, match=message):
        load_data((items, items))
    assert load_data((items, items), unlabelled=True).train.read().y.tolist() == [-1] * 8


def test_two_image_folders_are_matched_by_name(tmp_path):
    fill(tmp_path, "train/blue", "train/green", "train/red", "test/Red", "test/white", count=1)
    data = load_data(
        (Subset(ImageFolder(tmp_path / "train"), [2, 0]), ImageFolder(tmp_path / "test"))
    )
    assert data.classes == ["blue", "green", "red", "white"]
    assert (data.train.read().y.tolist(), data.test.read().y.tolist()) == ([2, 0], [2, 3])
    assert "always counted as errors: white" in data.summary()
