import pickle
import shutil
import urllib.error
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from avalanche.benchmarks import SplitCIFAR10
from helpers import tiny, write_image

from avalanche_ssocl import online_benchmark
from avalanche_ssocl.data import cifar, core50, load_data

FINE_LABELS = sorted(" ".join(cifar.SUPERCLASSES).split())


@pytest.fixture
def cifar_files(tmp_path, monkeypatch):
    """Both CIFARs in torchvision's layout, with random pixels and no checksums."""
    monkeypatch.setattr(
        torchvision.datasets.cifar, "check_integrity", lambda p, _: Path(p).exists()
    )
    rng = np.random.default_rng(0)

    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(pickle.dumps(content))

    def batch(key, classes):
        return {
            "data": rng.integers(0, 256, (2 * classes, 3072), np.uint8),
            key: [*range(classes)] * 2,
        }

    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        write(f"cifar-10-batches-py/{name}", batch("labels", 10))
    write("cifar-10-batches-py/batches.meta", {"label_names": list("abcdefghij")})
    for name in ("train", "test"):
        write(f"cifar-100-python/{name}", batch("fine_labels", 100))
    write("cifar-100-python/meta", {"fine_label_names": FINE_LABELS})
    return tmp_path


def test_cifar10_from_torchvision_files(cifar_files):
    benchmark = online_benchmark("cifar10", "seq-im", root=cifar_files)
    assert benchmark.train_stream.images.labels.bincount().tolist() == [
        5,
        10,
        5,
        10,
        5,
        5,
        10,
        5,
        5,
        10,
    ]
    expected = torchvision.datasets.CIFAR10(cifar_files, train=False)[3][0]
    assert (benchmark.data.test.read().x[3].permute(1, 2, 0).numpy() == np.array(expected)).all()


def test_cifar100_streams_by_superclass_from_files_and_folders(cifar_files, tmp_path):
    for name in FINE_LABELS:
        for path in ("train/{}/0.png", "train/{}/1.png", "test/{}/0.png"):
            write_image(tmp_path / "folders" / path.format(name))
    for root in (cifar_files, tmp_path / "folders"):
        benchmark = online_benchmark("cifar100", batch_size=10, root=root)
        assert benchmark.n_classes == 100 == len(set(FINE_LABELS))
        for experience, names in zip(benchmark.train_stream, cifar.SUPERCLASSES, strict=True):
            present = [benchmark.classes[c] for c in experience.classes_in_this_experience]
            assert present == names.split()


def test_split_cifar10_with_its_default_transforms_fills_the_buffer_with_raw_images(cifar_files):
    benchmark, strategy = SplitCIFAR10(5, dataset_root=cifar_files, seed=0), tiny(mem_size=100)
    for experience in benchmark.train_stream:
        strategy.train(experience)
    assert 0 <= strategy.eval(benchmark.test_stream)["Top1/eval_phase/test_stream"] <= 1
    raw = load_data("cifar10", cifar_files).train.read().x
    assert strategy.rehearsal.store.images.unique(dim=0).equal(raw.unique(dim=0))


def test_cifar_is_downloaded_when_absent(tmp_path, monkeypatch):
    def offline(url, *_, **__):
        raise urllib.error.URLError(f"no route to {url}")

    monkeypatch.setattr(torchvision.datasets.cifar, "download_and_extract_archive", offline)
    with pytest.raises(FileNotFoundError, match=r"no route to .*cifar-10-python.*train/CLASS"):
        load_data("cifar10", tmp_path)


@pytest.mark.parametrize(
    "name", ["imagenet", "imagenet100", "tinyimagenet", "gtsrb", "core50", "places365"]
)
def test_missing_data_says_what_is_expected_where_and_where_to_get_it(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=f"{tmp_path}: expected .* https?://"):
        load_data(name, tmp_path)


def test_cifar100_names_match_the_real_folders(unpacked):
    assert load_data("cifar100", unpacked("cifar100")).classes == FINE_LABELS


def test_imagenet_subsets_and_flat_validation(real_data, tmp_path):
    wnids = sorted((real_data / "lists/remind_imagenet_class_order.txt").read_text().split())
    for index, wnid in enumerate(wnids):
        write_image(tmp_path / f"train/{wnid}/{wnid}_1.JPEG", value=index % 256)
        write_image(tmp_path / f"val/ILSVRC2012_val_{1000 - index:08}.JPEG", value=index % 256)
    torch.save(({}, wnids[::-1]), tmp_path / "meta.bin")
    data = load_data("imagenet", tmp_path)
    assert data.classes == wnids and data.image_size == 224
    some = data.test[::97].read()
    assert some.x[:, 0, 0, 0].equal((some.y % 256).byte())
    assert len(load_data("imagenet100", tmp_path).classes) == 100

    listed = (real_data / "lists/imagenet100.txt").read_text().split()
    (tmp_path / "imagenet100.txt").write_bytes(
        ("\ufeff" + " \r\n".join(listed) + "\r\n\r\n").encode()
    )
    benchmark = online_benchmark("imagenet100", batch_size=10, root=tmp_path)
    assert benchmark.classes == listed
    assert benchmark.train_stream[3].classes_in_this_experience == list(range(30, 40))
    shutil.rmtree(tmp_path / "train" / listed[5])
    with pytest.raises(FileNotFoundError, match=listed[5]):
        load_data("imagenet100", tmp_path)


def test_places365_follows_the_publishers_lists(real_data, tmp_path):
    shutil.copy(real_data / "lists/categories_places365.txt", tmp_path)
    rows = [
        line.split() for line in (tmp_path / "categories_places365.txt").read_text().splitlines()
    ]
    for category, label in rows:
        write_image(tmp_path / f"data_256{category}/00000001.jpg", value=int(label) % 256)
        write_image(tmp_path / f"val_256/Places365_val_{label}.jpg", value=int(label) % 256)
    (tmp_path / "places365_val.txt").write_text(
        "".join(f"Places365_val_{n}.jpg {n}\n" for _, n in rows)
    )
    data = load_data("places365", tmp_path, image_size=8)
    assert len(data.classes) == 365 and data.classes[8] == "apartment_building/outdoor"
    for batch in (data.train.read(), data.test.read()):
        assert batch.y.tolist() == list(range(365)) and batch.x[:, 0, 0, 0].equal(
            (batch.y % 256).byte()
        )


def test_core50_matches_the_publishers_labels_and_split(real_data, tmp_path):
    assert (real_data / "lists/core50_labels.txt").read_text().split() == core50.OBJECTS
    lines = (real_data / "lists/core50_test_filelist_reduced.txt").read_text().splitlines()
    expected = {path: int(label) for path, label in map(str.split, lines)}
    base = tmp_path / "core50_128x128"
    for path in expected:
        write_image(base / path)
    frames = [(s, o, f) for s in (1, 2, 11) for o in range(1, 51) for f in (0, 1, 2)]
    for session, number, frame in frames:
        write_image(
            base / f"s{session}/o{number}/C_{session:02}_{number:02}_{frame:03}.png", value=frame
        )
    for name, per_label in (("core50-objects", 1), ("core50", 5)):
        benchmark = online_benchmark(name, root=tmp_path)
        test, stream = benchmark.data.test, benchmark.train_stream.images
        found = dict(zip(test.source.paths, test.labels.tolist(), strict=True))
        assert found == {str(base / path): label // per_label for path, label in expected.items()}
        assert stream.read().x[:, 0, 0, 0].tolist() == [0, 1, 2] * 150
        assert stream.labels.equal(stream.labels.sort().values)
        assert not stream.rows.equal(stream.rows.sort().values)


def test_gtsrb_in_the_publishers_layout_keeps_its_tracks_whole(tmp_path):
    for label, track, frame in np.ndindex(2, 6, 3):
        name = f"GTSRB/Final_Training/Images/{label:05}/{track:05}_{frame:05}.ppm"
        write_image(tmp_path / name, value=100 * label + 10 * track + frame)
    for index in range(2):
        write_image(tmp_path / f"GTSRB/Final_Test/Images/{index:05}.ppm", value=250 + index)
    lines = ["Filename;Width;Height;ClassId", "00000.ppm;16;16;1", "00001.ppm;16;16;0"]
    (tmp_path / "GT-final_test.csv").write_text("\n".join(lines))
    benchmark = online_benchmark("gtsrb", root=tmp_path)
    test = benchmark.data.test.read()
    assert (test.x[:, 0, 0, 0].tolist(), test.y.tolist(), test.x.shape[-1]) == (
        [251, 250],
        [0, 1],
        32,
    )
    values = benchmark.train_stream.images.read().x[:, 0, 0, 0].view(12, 3)
    assert (values - values[:, :1] == torch.arange(3)).all() and (values[:, 0] % 10 == 0).all()
    assert not values[:, 0].equal(values[:, 0].sort().values)


def test_tiny_imagenet_in_the_publishers_layout(tmp_path):
    base = tmp_path / "tiny-imagenet-200"
    for value, name in enumerate(["train/n1", "train/n2", "val", "test"]):
        write_image(base / name / "images/0.JPEG", value=value)
    (base / "val/val_annotations.txt").write_text("0.JPEG\tn2\t0\t0\t63\t63\n")
    data = load_data("tinyimagenet", tmp_path)
    test = data.test.read()
    assert (data.classes, test.y.tolist(), test.x.unique().tolist()) == (["n1", "n2"], [1], [2])
