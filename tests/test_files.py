import pickle
import shutil
import struct
import unicodedata
import zlib

import cv2
import numpy as np
import pytest
import torch
from helpers import tiny, tiny_net, write_image
from PIL import Image

from avalanche_ssocl import live_stream, online_benchmark
from avalanche_ssocl.data import files
from avalanche_ssocl.data.decoding import readable_extensions
from avalanche_ssocl.data.files import decode
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.streams import load_data

GREY = np.add.outer(np.arange(24) * 4, np.arange(32) * 5).astype(np.uint8)
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=2)
EXACT = Image.Quantize.MEDIANCUT  # It keeps every colour when they fit the palette.


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(COLOUR).rotate(90, expand=True), {"exif": exif, "quality": 100}


@pytest.mark.parametrize(
    ("name", "make", "expected", "tolerance"),
    [
        ("grey.png", lambda: (Image.fromarray(GREY), {}), GREY, 0),
        ("grey-alpha.png", lambda: (Image.fromarray(GREY).convert("LA"), {}), GREY, 0),
        ("palette.png", lambda: (Image.fromarray(COLOUR).quantize(256, EXACT), {}), COLOUR, 0),
        ("palette.gif", lambda: (Image.fromarray(COLOUR).quantize(256, EXACT), {}), COLOUR, 0),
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
    names = ("train/a", "train/c", "train/é", "test/b", "test/c", f"test/{decomposed}")
    for value, name in enumerate(names):
        write_image(tmp_path / name / "0.png", value=value)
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
            write_image(tmp_path / name / f"{index}.png", value=10 * len(name) + index)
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
    assert "over the limit of" in skipped[str(root / "train/disc/huge.png")]


def test_a_mostly_unreadable_folder_is_an_error(tmp_path):
    write_image(tmp_path / "good.png")
    for index in range(3):
        (tmp_path / f"{index}.jpg").write_text("no")
    with pytest.raises(ValueError, match=r"most images are unreadable \(3 of 4\)"):
        load_data(tmp_path)


def write_deep(path, pixels):
    """OpenCV writes what Pillow cannot: 16-bit colour."""
    cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


@pytest.mark.parametrize("kind", ["png", "tif", "pnm"])
@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_number_of_bits_in_a_16_bit_file(bits, image, kind, tmp_path):
    write_deep(tmp_path / f"a.{kind}", np.round(image / 255 * (2**bits - 1)).astype(np.uint16))
    assert (
        decode(str(tmp_path / f"a.{kind}")).permute(1, 2, 0).numpy() == np.atleast_3d(image)
    ).all()


@pytest.mark.parametrize("maxval", [63, 1000, 4095])
def test_a_pgms_maxval_is_white(maxval, tmp_path):
    dark = GREY // 8
    values = np.round(dark / 255 * maxval).astype(">u2" if maxval > 255 else "u1")
    (tmp_path / "a.pgm").write_bytes(f"P5 32 24 {maxval} ".encode() + values.tobytes())
    assert np.abs(decode(str(tmp_path / "a.pgm"))[0].numpy().astype(int) - dark).max() <= 2


def test_a_dark_image_that_was_widened_to_16_bits_stays_dark(tmp_path):
    write_deep(tmp_path / "a.png", (GREY // 20).astype(np.uint16) * 257)
    assert (decode(str(tmp_path / "a.png")).numpy() == GREY // 20).all()


def as_streamed(image):
    return next(iter(live_stream([image]))).image_set.read().x[0]


@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("f4", 255), ("i4", 4095), ("i4", 65535)])
def test_float_and_32_bit_images_as_files_and_from_pil(dtype, white, tmp_path):
    image = Image.fromarray((GREY[:, -24:] / 255 * white).astype(dtype))
    image.save(tmp_path / "a.tif")
    for pixels in (decode(str(tmp_path / "a.tif")), as_streamed(image)):
        assert (pixels.numpy() == GREY[:, -24:]).all()


def test_a_dark_frame_stays_dark_among_its_neighbours(tmp_path):
    frames = [np.full((8, 8), value, np.uint16) for value in (4000, 800, 160)]
    for index, frame in enumerate(frames):
        write_deep(tmp_path / f"{index}.png", frame)
    live = next(iter(live_stream(frames))).image_set
    for images in (load_data(tmp_path).train, load_data((frames, None)).train, live):
        assert images.read().x[:, 0, 0, 0].tolist() == [249, 50, 10]


@pytest.mark.parametrize("kind", ["tif", "png", "avif", "webp", "heic"])
def test_alpha_is_dropped(kind, tmp_path):
    readable_extensions()  # Registers HEIC with Pillow.
    image = Image.fromarray(COLOUR)
    image.putalpha(100)
    image.save(tmp_path / f"a.{kind}", **{} if kind == "tif" else {"quality": 100})
    pixels = decode(str(tmp_path / f"a.{kind}")).permute(1, 2, 0).numpy()
    assert np.abs(pixels.astype(int) - COLOUR).mean() < 3


@pytest.mark.parametrize("kind", ["jpg", "tif", "avif", "webp", "heic"])
@pytest.mark.parametrize(("orientation", "stored"), [(6, np.rot90), (2, np.fliplr)])
def test_orientation_is_applied_to_files_and_to_pil_images(orientation, stored, kind, tmp_path):
    readable_extensions()
    upright, exif, path = COLOUR[:, :24], Image.Exif(), tmp_path / f"a.{kind}"
    exif[0x0112] = orientation
    Image.fromarray(stored(upright)).save(path, exif=exif.tobytes())
    for pixels in (decode(str(path)), as_streamed(Image.open(path))):
        assert np.abs(pixels.permute(1, 2, 0).numpy().astype(int) - upright).mean() < 4


def test_a_jpeg_needs_no_end_marker(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-2])
    assert decode(str(tmp_path / "b.jpg")).equal(decode(str(tmp_path / "a.jpg")))


@pytest.mark.parametrize("source", ["folder", "live", "pair"])
@pytest.mark.parametrize(("crop", "lit"), [(None, 2), (1.0, 0)])
def test_the_side_of_a_wide_frame_is_kept_unless_the_encoder_crops(crop, lit, source, tmp_path):
    frame = torch.zeros(3, 288, 512, dtype=torch.uint8)
    frame[:, :, :64] = 255
    write_image(tmp_path / "0.png", frame)
    data = tmp_path if source == "folder" else ([frame], None)
    stream = live_stream([frame]) if source == "live" else online_benchmark(data).train_stream
    strategy = tiny(model=Encoder(tiny_net(), 16, crop=crop))
    strategy.train(stream)
    stored = strategy.rehearsal.store.images
    assert (stored[0, 0, 8] > 128).sum() == lit
    torch.testing.assert_close(
        strategy.embed(frame[None]), strategy.embed(stored), atol=0.01, rtol=0
    )


def test_a_small_folder_is_decoded_once_and_a_large_one_is_not_held(folder, monkeypatch):
    opened, read_pixels = [], files.read_pixels
    small, large = (load_data(folder).train for _ in range(2))
    monkeypatch.setattr(files, "read_pixels", lambda *a: opened.append(a) or read_pixels(*a))
    stored = len(pickle.dumps(small))
    first = small.read().x
    expected = first.clone()
    first.zero_()  # A reader may do as it likes with its batch.
    assert torch.equal(small.read().x, expected) and len(opened) == len(small)
    assert len(pickle.dumps(small)) < stored + expected.nbytes / 10
    assert small.source.serving(True, 8, None).read(small.rows).x.shape[-1] == 8

    opened.clear()
    monkeypatch.setattr(files, "MOST_KEPT_BYTES", expected.nbytes - 1)
    assert torch.equal(large.read().x, large.read().x) and len(opened) == 2 * len(large)
