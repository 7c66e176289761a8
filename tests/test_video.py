import errno
import io
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import QUICK, differences, refusal, ssocl

from avalanche_ssocl import video_frames
from avalanche_ssocl.data import video
from avalanche_ssocl.runtime.files import load_state

MARKED = np.zeros((32, 48, 3), np.uint8)
MARKED[:8, :16] = 255


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 255, (count, 32, 48, 3), np.uint8)


def write_tracks(path, *tracks, codec="mpeg4", prepare=lambda stream: None):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, 25, {"g": "10"}) for _ in tracks]
        for stream, frames in zip(streams, tracks, strict=True):
            stream.height, stream.width = frames[0].shape[:2]
            prepare(stream)
        for stream, frames in zip(streams, tracks, strict=True):
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
    return path


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_the_whole_display_matrix(quarters, mirrored, tmp_path):
    def turn(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    (shown,) = video_frames(write_tracks(tmp_path / "a.mp4", [MARKED], prepare=turn))
    expected = np.rot90(MARKED, quarters)
    assert ((shown > 128) == ((expected[:, ::-1] if mirrored else expected) > 128)).all()


def test_anamorphic_pixels_are_made_square(tmp_path):
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    (shown,) = video_frames(write_tracks(tmp_path / "a.mp4", [MARKED], prepare=stretch))
    assert shown.shape == (32, 64, 3) and (shown[4, :, 0] > 128).sum() == 21


@pytest.mark.parametrize("kind", ["mp4", "mkv"])
def test_the_best_track_is_neither_a_cover_nor_a_preview(kind, tmp_path):
    cover, preview = np.zeros((1, 64, 64, 3), np.uint8), np.zeros((12, 16, 16, 3), np.uint8)
    frames = list(video_frames(write_tracks(tmp_path / f"a.{kind}", cover, preview, noise(12))))
    assert np.shape(frames) == (12, 32, 48, 3)


@pytest.mark.parametrize("kind", ["mp4", "mkv"])
def test_a_damaged_packet_is_skipped_and_counted(kind, tmp_path):
    path = write_tracks(tmp_path / f"a.{kind}", noise(60), codec="libx264")
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux(video=0))[25])
    path.write_bytes(path.read_bytes().replace(packet, b"\xff" * 16 + packet[16:]))
    result = ssocl("run", data=path, out=tmp_path / "out", **QUICK)
    assert 50 <= result["images"] < 60 and result["skipped_images"] >= 1


@pytest.mark.parametrize(
    ("kind", "codec"), [("mkv", "libx264"), ("ts", "libx264"), ("avi", "mpeg4")]
)
def test_a_stretch_that_the_container_loses_is_counted(kind, codec, tmp_path):
    path, skipped = write_tracks(tmp_path / f"a.{kind}", noise(120), codec=codec), {}
    assert len(list(video_frames(path, skipped=skipped))) == 120 and not skipped
    whole = path.read_bytes()
    middle = len(whole) // 2
    path.write_bytes(whole[:middle] + bytes(4096) + whole[middle + 4096 :])
    assert 90 < len(list(video_frames(path, skipped=skipped))) < 120 and skipped


def test_a_video_that_goes_away_is_not_taken_for_a_short_one(tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        away = False

        def read(self, size):
            if self.away:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    file = Failing(write_tracks(tmp_path / "a.avi", noise(400)).read_bytes())
    monkeypatch.setattr(Path, "open", lambda *_: file)
    frames = video_frames("a.avi")
    next(frames)
    file.away = True
    with pytest.raises(OSError, match=r"cannot read a\.avi"):
        list(frames)


def test_a_video_is_known_by_its_content(tmp_path, capsys):
    options = {"out": tmp_path / "out", "max_batches": 1, **QUICK}
    first = ssocl("run", data=write_tracks(tmp_path / "a.mp4", noise(10)), **options)
    assert ssocl("run", data=(tmp_path / "a.mp4").rename(tmp_path / "b.mp4"), **options) == first
    other = write_tracks(tmp_path / "a.mp4", noise(10, seed=1))
    assert "have changed" in refusal(capsys, "run", data=other, **options)


def test_a_folder_gives_the_formats_that_cameras_record(tmp_path):
    with pytest.raises(ValueError, match="holds no video"):
        next(video_frames(tmp_path))
    for kind in ("mp4", "ts", "flv", "h264"):
        write_tracks(tmp_path / f"a.{kind}", noise(12), codec="libx264")
    assert len(list(video_frames(tmp_path))) == 4 * 12


def panning(count, seed):
    """Frames that an encoder predicts from both sides, unlike noise."""
    scene = np.kron(noise(1, seed)[0], np.ones((4, 4, 1), np.uint8))
    return [scene[:64, step : step + 64].copy() for step in range(count)]


@pytest.fixture
def decoded(monkeypatch):
    """Every frame that has left the decoder."""
    frames, whole = [], video._decoded
    monkeypatch.setattr(video, "_decoded", lambda *a: (frames.append(f) or f for f in whole(*a)))
    return frames


OPEN_GROUPS = {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(
    ("kind", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mkv", "libx264", OPEN_GROUPS),
        ("ts", "libx264", OPEN_GROUPS),
        ("avi", "libx264", {}),
        ("mp4", "libx264", {"x264-params": "intra-refresh=1"}),
        ("mp4", "libx265", {"x265-params": "log-level=none"}),
        ("webm", "libvpx-vp9", {}),
        ("avi", "mpeg4", {"bf": "2"}),
        ("mpg", "mpeg2video", {"bf": "2"}),
    ],
)
def test_a_bookmark_gives_the_same_frames(kind, codec, options, stride, tmp_path, decoded):
    def prepare(stream):
        stream.options |= options

    for seed in range(2):
        write_tracks(tmp_path / f"{seed}.{kind}", panning(47, seed), codec=codec, prepare=prepare)
    whole = list(video_frames(tmp_path, stride))
    bookmark, pieces = video.Bookmark(), []
    for skip in range(0, len(whole), 7):
        decoded.clear()
        pieces += islice(video_frames(tmp_path, stride, skip, bookmark=bookmark), 7)
        if "intra-refresh" not in str(options):  # That stream has no later key frame.
            assert len(decoded) < 7 * stride + 20
    assert np.array_equal(pieces, whole)
    assert np.array_equal(next(video_frames(tmp_path, stride, 2, bookmark=bookmark)), whole[2])


def test_a_bookmark_that_cannot_be_found_loses_no_frame(tmp_path):
    path, lost = write_tracks(tmp_path / "a.mp4", noise(30)), video.Bookmark(0, 20, 20, 21, -1)
    assert np.array_equal(
        list(video_frames(path, 1, 25, None, lost)), list(video_frames(path))[25:]
    )


def test_a_stopped_run_does_not_decode_what_it_has_learned(tmp_path, decoded):
    options = {"data": write_tracks(tmp_path / "a.mp4", noise(120)), "out": tmp_path / "out"}
    options |= {"checkpoint_every": 10, **QUICK}
    ssocl("run", **options)
    last = max(tmp_path.glob("out/checkpoint*"))
    unbroken = load_state(last)["strategy"]
    for path in (last, tmp_path / "out/result.json"):
        path.unlink()
    decoded.clear()
    assert ssocl("run", **options)["resumed_from"] == 10 and len(decoded) < 40
    assert not differences(load_state(last)["strategy"]["objective"], unbroken["objective"])
