"""No test image is a training image."""

import json
import os
import shutil

import numpy as np
import pytest
from helpers import refusal, ssocl, tiny, write_image
from test_layouts import fill

from avalanche_ssocl import load_encoder, online_benchmark
from avalanche_ssocl.data import copies, files, load_data
from avalanche_ssocl.data.holdout import a_fifth, held_out


def names(images, root):
    return [os.path.relpath(images.source.paths[row], root) for row in images.rows.tolist()]


@pytest.mark.parametrize("seed", range(30))
def test_clips_stay_whole_and_every_class_trains(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 40, 3 * rng.integers(2, 9))
    clips = np.repeat(np.arange(len(lengths)), lengths)
    labels = clips % 3 if seed % 2 else rng.integers(0, 3, len(clips))
    held = held_out(labels, clips, np.arange(len(clips)), a_fifth)
    assert not set(clips[held]) & set(clips[~held])
    assert set(labels[~held]) == {0, 1, 2} and 0 < held.mean() <= 0.5


def test_loose_frames_give_up_their_end_and_a_new_file_takes_no_training_image(tmp_path):
    before = load_data(fill(tmp_path, "a", "b", count=20, name="IMG_{}.png"))
    assert names(before.test, tmp_path) == [f"{c}/IMG_{i}.png" for c in "ab" for i in range(16, 20)]
    after = load_data(fill(tmp_path, "a", count=1, name="new.png"))
    assert not set(names(after.test, tmp_path)) & set(names(before.train, tmp_path))
    assert len(after.test) == 8


@pytest.mark.parametrize("pattern", ["{}/clip{}/{{}}.png", "{}/0000{}_{{:05}}.png"])
def test_clips_are_found_in_folders_and_in_file_names(pattern, tmp_path):
    for name in "ab":
        for clip in range(4):
            fill(tmp_path, ".", count=6, name=pattern.format(name, clip))
    data = load_data(tmp_path)
    for held, clip in ((data.test, 3), (data.hold_out(10).test, 2)):
        expected = [pattern.format(name, clip).format(i) for name in "ab" for i in range(6)]
        assert names(held, tmp_path) == expected


def test_a_sheets_clips_are_held_out_whole(tmp_path):
    lines = [f"{i}.png,{'ab'[i % 2]},video{i % 5}" for i in range(20)]
    (fill(tmp_path, ".", count=20) / "labels.csv").write_text(
        "\n".join(["path,label,clip", *lines])
    )
    held = names(load_data(tmp_path / "labels.csv").test, tmp_path)
    assert len(held) == 4 and len({int(name[:-4]) % 5 for name in held}) == 1


@pytest.mark.parametrize(
    ("copy", "most_hashed", "most_suspects"),
    [("z{}.png", 99, 99), ("z{}.png", 0, 99), ("{} copy 2.png", 0, 0), ("Copy of {}.png", 0, 0)],
)
def test_copies_stay_on_one_side(copy, most_hashed, most_suspects, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_HASHED_FILES", most_hashed)
    monkeypatch.setattr(copies, "_MOST_SUSPECTS", most_suspects)
    for path in list(fill(tmp_path, "a", "b", count=10).rglob("*.png")):
        shutil.copy(path, path.with_name(copy.format(path.stem)))
    data = load_data(tmp_path)
    train, test = ({x.numpy().tobytes() for x in part.read().x} for part in (data.train, data.test))
    assert (len(train), len(test), len(train & test)) == (16, 4, 0)


def test_a_test_folder_loses_its_copies_of_training_images(tmp_path):
    fill(tmp_path, "train/a", "train/b", "test/a", count=2)
    shutil.copy(tmp_path / "train/b/1.png", tmp_path / "test/a/0.png")
    assert names(load_data(tmp_path).test, tmp_path) == ["test/a/1.png"]
    shutil.rmtree(tmp_path / "test")
    (tmp_path / "test").symlink_to("train")
    with pytest.raises(ValueError, match=r"every test image .* is a copy"):
        load_data(tmp_path)


def test_an_encoder_is_not_scored_on_images_whose_labels_it_knows(folder, tmp_path, capsys):
    options = {"method": "supervised", "backbone": "fastnet-small", "epochs": 0, "data": folder}
    encoder, adapted = tmp_path / "encoder", tmp_path / "adapted"
    ssocl("pretrain", out=encoder, holdout=20, **options)
    ssocl("run", method="ssocl-fast", encoder=encoder, data=folder, max_batches=1, out=adapted)
    assert ssocl("eval", encoder=encoder, data=folder, holdout=20, out=tmp_path / "a")["test_size"]
    leaky = {
        "data": shutil.copytree(folder, tmp_path / "copy"),
        "holdout": 50,
        "out": tmp_path / "b",
    }
    assert "trained on 30 of the 50" in refusal(capsys, "eval", encoder=adapted, **leaky)
    assert "30 of the 50" in refusal(capsys, "run", method="slda", encoder=encoder, **leaky)
    with pytest.raises(ValueError, match="30 of the 50"):
        strategy = tiny("SLDAStrategy", model=load_encoder(encoder))
        strategy.eval(online_benchmark(folder, holdout=50).test_stream)

    config = json.loads((encoder / "config.json").read_text())
    del config["format"]  # As 0.1.0 wrote it, when no encoder listed its images.
    (encoder / "config.json").write_text(json.dumps(config))
    assert "with its labels" in refusal(capsys, "eval", encoder=encoder, **leaky | {"holdout": 20})


def test_a_folder_of_one_picture_is_refused(tmp_path):
    for index in range(10):
        write_image(tmp_path / "ab"[index % 2] / f"{index}.png")
    with pytest.raises(ValueError, match="1 among 10 files"):
        load_data(tmp_path)
