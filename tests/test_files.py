import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
import torch
from helpers import write_image
from PIL import Image

from avalanche_ssocl import online_benchmark
from avalanche_ssocl.streams import load_data
from avalanche_ssocl.streams.files import decode

GREY = np.add.outer(np.arange(24) * 4, np.arange(32) * 5).astype(np.uint8)
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=2)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(COLOUR).rotate(90, expand=True), {"exif": exif, "quality": 100}


@pytest.mark.parametrize(
    ("name", "make", "expected", "tolerance"),
    [
        ("grey.png", lambda: (Image.fromarray(GREY), {}), GREY, 0),
        ("grey-alpha.png", lambda: (Image.fromarray(GREY).convert("LA"), {}), GREY, 0),
        ("palette.png", lambda: (Image.fromarray(COLOUR).quantize(256), {}), COLOUR, 0),
        ("palette.gif", lambda: (Image.fromarray(COLOUR).quantize(256), {}), COLOUR, 0),
        ("alpha.png", lambda: (Image.fromarray(COLOUR).convert("RGBA"), {}), COLOUR, 0),
        ("deep.png", lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}), GREY, 0),
        ("deep.tif", lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}), GREY, 0),
        (
            "cmyk.jpg",
            lambda: (Image.fromarray(COLOUR).convert("CMYK"), {"quality": 100}),
            COLOUR,
            4,
        ),
        ("cmyk.tif", lambda: (Image.fromarray(COLOUR).convert("CMYK"), {}), COLOUR, 1),
        ("turned.jpg", turned, COLOUR, 8),
        ("turned.png", turned, COLOUR, 0),
        ("café au lait.WEBP", lambda: (Image.fromarray(COLOUR), {"lossless": True}), COLOUR, 0),
    ],
)
def test_image_forms_decode_alike(name, make, expected, tolerance, tmp_path):
    image, options = make()
    image.save(tmp_path / name, **options)
    pixels = decode(str(tmp_path / name)).permute(1, 2, 0).numpy().astype(int)
    assert pixels.shape == (24, 32, 3)
    assert np.abs(pixels - np.atleast_3d(expected)).max() <= tolerance


def contents(root):
    data = load_data(root)
    return data.classes, [part.read()[:2] for part in (data.train, data.test)]


@pytest.mark.parametrize("split", ["val", "valid", "Test"])
def test_clutter_and_other_names_change_nothing(folder, split, tmp_path):
    messy = shutil.copytree(folder, tmp_path / "my données")
    (messy / "test").rename(messy / split)
    for path in list(messy.glob("train/*/*1.png")):
        path.rename(path.with_suffix(".PNG"))
    for junk in ("__MACOSX/a.png", "train/__MACOSX/a.png", "train/disc/.ipynb_checkpoints/1.png"):
        write_image(messy / junk)
    for junk in (".DS_Store", "train/.DS_Store", "train/disc/._0.png", "train/disc/Thumbs.db"):
        (messy / junk).write_bytes(b"\0\5\x16\7")
    (messy / "train/empty").mkdir()
    assert contents(messy)[0] == contents(folder)[0]
    torch.testing.assert_close(contents(messy)[1], contents(folder)[1])


def test_labels_do_not_shift_when_a_split_lacks_a_class(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    for name in ("train/a", "train/c", "train/é", "test/b", "test/c", f"test/{decomposed}"):
        write_image(tmp_path / name / "0.png")
    data = load_data(tmp_path)
    assert data.classes == ["a", "b", "c", "é"]
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0, 2, 3], [1, 2, 3])


def test_a_flat_folder_streams_in_frame_order_without_labels(tmp_path):
    for index in (10, 2, 1, 100):
        write_image(tmp_path / f"frame{index}.png", value=index)
    benchmark = online_benchmark(tmp_path)
    assert benchmark.train_stream[0].image_set.read().x[:, 0, 0, 0].tolist() == [1, 2, 10, 100]
    assert len(benchmark.test_stream) == 0


def test_bare_class_folders_hold_out_a_fifth_even_with_a_class_called_train(tmp_path):
    for name in ("bus", "train"):
        for index in range(10):
            write_image(tmp_path / name / f"{index}.png")
    data = load_data(tmp_path)
    assert data.classes == ["bus", "train"] and data.test.labels.tolist() == [0, 0, 1, 1]
    assert sorted([*data.train.rows.tolist(), *data.test.rows.tolist()]) == list(range(20))


@pytest.mark.parametrize(("sides", "size"), [((20, 20, 90), 20), ((40, 300, 70), 64)])
def test_mixed_sizes_share_one_size(sides, size, tmp_path):
    for index, side in enumerate(sides):
        write_image(tmp_path / f"{index}.png", torch.full((3, side, side + 9), 77).byte())
    images = load_data(tmp_path).train.read().x
    assert images.shape == (3, 3, size, size) and images.unique().tolist() == [77]


def huge_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0")) + chunk(b"IEND", b"")
    )


def test_unreadable_images_are_skipped_and_named(folder, tmp_path):
    root = shutil.copytree(folder, tmp_path / "data")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)).save(
        root / "a.jpg"
    )
    bad = {"empty.jpg": b"", "text.png": b"<html>", "huge.png": huge_png(40_000)}
    bad["cut.jpg"] = (root / "a.jpg").read_bytes()[:1500]
    for name, content in bad.items():
        (root / "train/disc" / name).write_bytes(content)
    benchmark = online_benchmark(root, batch_size=7)
    assert sum(len(experience.dataset) for experience in benchmark.train_stream) == 120
    skipped = benchmark.data.skipped
    assert set(skipped) == {str(root / "train/disc" / name) for name in bad}
    assert "2^30 pixels" in skipped[str(root / "train/disc/huge.png")]


def test_a_mostly_unreadable_folder_is_an_error(tmp_path):
    write_image(tmp_path / "good.png")
    for index in range(3):
        (tmp_path / f"{index}.jpg").write_text("no")
    with pytest.raises(ValueError, match=r"most images are unreadable \(3 of 4\)"):
        load_data(tmp_path)
