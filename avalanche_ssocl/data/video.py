"""The frames of a video file, as a player would show them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from avalanche_ssocl.data.decoding import unavailable
from avalanche_ssocl.data.listing import scan
from avalanche_ssocl.runtime.checks import at_least, import_extra
from avalanche_ssocl.runtime.console import log

_MOST_FAILED_READS = 1000
"""After so many in a row, the rest of the container is taken to be lost."""
_GAP_FRAMES = 3.5


def _seconds(track: Any) -> float:
    """A track's length, or 0 if it is not known. Matroska keeps it in a tag."""
    if track.duration:
        return float(track.duration * track.time_base)
    clock = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", track.metadata.get("DURATION", ""))
    return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) if clock else 0.0


def _best_track(container: Any) -> Any:
    """The largest of the long tracks. FFmpeg's own choice can be a cover or a preview."""
    longest = max(map(_seconds, container.streams.video))

    def merit(track: Any) -> tuple[bool, bool, int]:
        is_cover = bool(track.disposition & type(track.disposition).attached_pic)
        return not is_cover, _seconds(track) >= longest / 2, track.width * track.height

    return max(container.streams.video, key=merit)


def _follows_a_gap(packet: Any, latest: int | None) -> bool:
    """Matroska's reader passes over damage without a word, and picks up at the next key frame.

    ``latest`` is the latest time stamp before ``packet``.
    """
    if latest is None or packet.pts is None or not packet.is_keyframe or not packet.duration:
        return False
    return bool(packet.pts - latest > _GAP_FRAMES * packet.duration)


def _decoded(container: Any, track: Any, name: str, skipped: dict[str, str]) -> Iterator[Any]:
    """Every frame that can be decoded. Damaged packets are noted in ``skipped``."""
    av = import_extra("av", "video")
    number = failed_reads = 0
    latest: int | None = None
    in_other_files = len(skipped)

    def skip(reason: str) -> None:
        if len(skipped) == in_other_files:
            log.warning("skipping damaged packets of %s, from number %d", name, number)
        skipped[f"{name}, packet {number}"] = f"damaged ({reason})"

    while failed_reads < _MOST_FAILED_READS:
        try:
            for packet in container.demux(track):
                number, failed_reads = number + 1, 0
                if packet.is_corrupt or _follows_a_gap(packet, latest):
                    skip("data is missing here")
                if packet.pts is not None:
                    latest = packet.pts if latest is None else max(latest, packet.pts)
                try:
                    yield from packet.decode()
                except av.FFmpegError as error:  # A decoder works in memory, so this is damage.
                    skip(error.strerror)
            break
        except av.InvalidDataError as error:
            skip(error.strerror)
            failed_reads += 1
    if number < track.frames and len(skipped) == in_other_files:
        skip(f"the file should have {track.frames:,} frames")


def _as_shown(frame: Any, pixel_aspect: float) -> np.ndarray:
    """``(H, W, 3)`` uint8, with square pixels, turned and mirrored by the display matrix."""
    width = max(1, round(frame.width * pixel_aspect))
    pixels: np.ndarray = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    across, down = a, d
    if abs(b) > abs(a):
        pixels, across, down = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def video_files(path: str | Path) -> list[Path]:
    """The file ``path``, or the videos at any depth of that folder, in natural order."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return [path]
    return [Path(video) for video in scan(path).videos]


def _frames(path: Path, stride: int, skipped: dict[str, str]) -> Iterator[Callable[[], np.ndarray]]:
    """For every so many frames of a file, a function that gives the frame's pixels."""
    av = import_extra("av", "video")
    try:
        with path.open("rb") as file, av.open(file) as container:
            if not container.streams.video:
                raise ValueError(f"{path} has no video track")
            track = _best_track(container)
            track.thread_type = "AUTO"
            frames = _decoded(container, track, path.name, skipped)
            for frame in islice(frames, 0, None, stride):
                yield partial(_as_shown, frame, float(track.sample_aspect_ratio or 1))
    except av.FFmpegError as error:
        raise ValueError(f"cannot read the video {path}: {error.strerror}") from error
    except OSError as error:
        raise unavailable(path, error) from error


def video_frames(
    path: str | Path, stride: int = 1, skip: int = 0, skipped: dict[str, str] | None = None
) -> Iterator[np.ndarray]:
    """The frames of a video file's best track, upright, as ``(H, W, 3)`` uint8 arrays.

    Args:
        path: The file, or a folder whose videos follow one another in natural order.
        stride: Take every so many frames of each.
        skip: Leave out the first so many of those.
        skipped: A dictionary that receives each damaged packet, with the reason.
    """
    at_least(1, frame_stride=stride)
    damaged = {} if skipped is None else skipped
    frames = (frame for file in video_files(path) for frame in _frames(file, stride, damaged))
    for pixels in islice(frames, skip, None):
        yield pixels()
