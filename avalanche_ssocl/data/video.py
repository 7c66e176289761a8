"""The frames of a video file, as a player would show them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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


@dataclass
class Bookmark:
    """A key frame from which reading can start again, without decoding what lies before it.

    Attributes:
        file: Its video's number in the folder.
        taken: The frames that the stream gave before it, from all videos.
        frame: Its number in its video.
        packet: The number of its packet. Packets are counted, as seeking is often inexact.
        pts: Its time stamp.
    """

    file: int = 0
    taken: int = 0
    frame: int = 0
    packet: int = 0
    pts: int | None = None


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
        size = track.codec_context.width * track.codec_context.height
        return not is_cover, _seconds(track) >= longest / 2, size

    return max(container.streams.video, key=merit)


def _follows_a_gap(packet: Any, latest: int | None) -> bool:
    """Matroska's reader passes over damage without a word, and picks up at the next key frame.

    ``latest`` is the latest time stamp before ``packet``.
    """
    if latest is None or packet.pts is None or not packet.is_keyframe or not packet.duration:
        return False
    return bool(packet.pts - latest > _GAP_FRAMES * packet.duration)


def _decoded(
    container: Any, track: Any, name: str, skipped: dict[str, str], first_packet: int
) -> Iterator[tuple[Any, int | None]]:
    """Every frame that can be decoded, with its packet's number if decoding could start there.

    Damaged packets are noted in ``skipped``.
    """
    av = import_extra("av", "video")
    number = failed_reads = 0
    latest: int | None = None
    in_other_files = len(skipped)
    key_packets: dict[int, int] = {}  # By time stamp, since a decoder delays and reorders frames.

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
                if number < first_packet:
                    continue
                if packet.is_keyframe and packet.pts is not None:
                    key_packets[packet.pts] = number
                try:
                    for frame in packet.decode():
                        key_packet = key_packets.pop(frame.pts, None)
                        stands_alone = frame.pict_type == av.video.frame.PictureType.I
                        yield frame, key_packet if stands_alone else None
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
    if not (videos := scan(path).videos):
        raise ValueError(f"{path} holds no video")
    return [Path(video) for video in videos]


def _frames(
    path: Path, start: Bookmark, skipped: dict[str, str]
) -> Iterator[tuple[Callable[[], np.ndarray], int | None, int | None]]:
    """From ``start`` on: a function for each frame's pixels, any key packet, and its time stamp."""
    av = import_extra("av", "video")
    try:
        with path.open("rb") as file, av.open(file) as container:
            if not container.streams.video:
                raise ValueError(f"{path} has no video track")
            track = _best_track(container)
            track.codec_context.thread_type = "AUTO"
            reached = start.packet == 0
            for frame, key_packet in _decoded(container, track, path.name, skipped, start.packet):
                # Frames that are shown before a key frame can be stored after it.
                reached = reached or frame.pts == start.pts
                if reached:
                    pixels = partial(_as_shown, frame, float(track.sample_aspect_ratio or 1))
                    yield pixels, key_packet, frame.pts
        if not reached:  # The decoder could not start there after all.
            yield from islice(_frames(path, Bookmark(), skipped), start.frame, None)
    except av.FFmpegError as error:
        raise ValueError(f"cannot read the video {path}: {error.strerror}") from error
    except OSError as error:
        raise unavailable(path, error) from error


def video_frames(
    path: str | Path,
    stride: int = 1,
    skip: int = 0,
    skipped: dict[str, str] | None = None,
    bookmark: Bookmark | None = None,
) -> Iterator[np.ndarray]:
    """The frames of a video file's best track, upright, as ``(H, W, 3)`` uint8 arrays.

    Args:
        path: The file, or a folder whose videos follow one another in natural order.
        stride: Take every so many frames of each.
        skip: Leave out the first so many of those.
        skipped: A dictionary that receives each damaged packet, with the reason.
        bookmark: It is moved along as frames are read. Pass it again to ``skip`` quickly.
    """
    at_least(1, frame_stride=stride)
    damaged = {} if skipped is None else skipped
    bookmark = bookmark or Bookmark()
    start = replace(bookmark) if bookmark.taken <= skip else Bookmark()
    taken = start.taken
    for index, file in enumerate(video_files(path)[start.file :], start.file):
        if index > start.file:
            start = Bookmark(index, taken)
        vars(bookmark).update(vars(start))
        frames = _frames(file, start, damaged)
        for number, (pixels, key_packet, pts) in enumerate(frames, start.frame):
            if key_packet is not None:
                vars(bookmark).update(taken=taken, frame=number, packet=key_packet, pts=pts)
            if number % stride == 0:
                taken += 1
                if taken > skip:
                    yield pixels()
