"""Finding the images under a folder, and accounting for every other file."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from avalanche_ssocl.data.decoding import HEIC, readable_extensions
from avalanche_ssocl.data.folder_names import THUMBNAILS
from avalanche_ssocl.runtime.formats import RUN_PICTURES, holds_report, read_config
from avalanche_ssocl.runtime.names import natural, printable

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_CAMERA_RAW = "raw dng cr2 cr3 crw nef nrw arw srf sr2 raf orf rw2 pef srw x3f 3fr iiq"
_OTHER_PICTURES = "jxl jxr j2k psd xcf svg eps exr hdr pfm tga pcx ico qoi dds dcm dicom fits nii"
_CONTAINERS = "mp4 m4v mov mkv webm avi mpg mpeg mts m2ts ts wmv asf 3gp 3g2 flv ogv mxf vob dv"
_BARE_STREAMS = "h264 264 h265 265 hevc mjpeg mjpg y4m"
_VIDEOS = {*_CONTAINERS.split(), *_BARE_STREAMS.split()}
_UNREAD = dict.fromkeys(_OTHER_PICTURES.split(), "unsupported format: convert it to PNG or JPEG")
_UNREAD |= dict.fromkeys(_CAMERA_RAW.split(), "unsupported camera raw file: export it as JPEG")
_UNREAD |= dict.fromkeys(HEIC, "HEIC needs an extra: pip install 'avalanche-ssocl[heic]'")


@dataclass
class Folder:
    """A folder's content, in natural order.

    Attributes:
        images: The paths of the images that lie directly in it.
        unread: Pictures directly in it that we do not read, with the reason.
        videos: The paths of the video files at any depth.
        children: The folders in it that hold pictures, at any depth.
        ignored: How many other files it has at any depth, by kind.
    """

    path: Path
    images: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    videos: list[str] = field(default_factory=list)
    children: list["Folder"] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        """Its name as valid text, in one Unicode form."""
        return unicodedata.normalize("NFC", printable(self.path.name))

    def walk(self) -> Iterator["Folder"]:
        """This folder, then those under it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def all_images(self) -> list[str]:
        """Its own images, then those of its subfolders."""
        return [path for folder in self.walk() for path in folder.images]

    def all_unread(self) -> dict[str, str]:
        """`unread`, at any depth."""
        return {path: why for folder in self.walk() for path, why in folder.unread.items()}


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without hidden files and the clutter of archives and drives."""
    with os.scandir(folder) as entries:
        return [e for e in entries if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]


def subfolders(folder: str | Path) -> list[Path]:
    """The visible folders directly inside ``folder``, in natural order."""
    found = [Path(entry) for entry in _entries(folder) if entry.is_dir()]
    return sorted(found, key=lambda path: natural(path.name))


def scan(path: Path, above: tuple[Path, ...] = ()) -> Folder:
    """List ``path`` at any depth. Our own runs' and reports' pictures are not data.

    ``above`` holds the real places of the folders that led here, so that a link cannot loop.
    """
    folder, readable = Folder(path), set(readable_extensions())
    ours = RUN_PICTURES if read_config(path) else ()
    above = (*above, path.resolve())
    images, inside = [], []
    for entry in _entries(path):
        stem, dot, extension = entry.name.rpartition(".")
        extension = extension.lower() if dot else ""
        if entry.is_dir():
            inside.append(Path(entry.path))
        elif entry.name in ours:
            continue
        elif extension in readable:
            images.append((natural(stem), entry.path))
        elif extension in _UNREAD:
            folder.unread[entry.path] = _UNREAD[extension]
        else:
            folder.videos += [entry.path] if extension in _VIDEOS else []
            folder.ignored[f".{printable(extension)}" if dot else "without an extension"] += 1
    folder.videos.sort(key=natural)
    folder.images = [image for _, image in sorted(images)]

    for place in sorted(inside, key=lambda place: natural(place.name)):
        if place.resolve() in above or (place.name == "figures" and holds_report(path)):
            continue
        child = scan(place, above)
        folder.ignored += child.ignored
        folder.videos += child.videos
        if folder.images and place.name.lower() in THUMBNAILS:
            folder.ignored["thumbnails"] += len(child.all_images())
        elif child.images or child.unread or child.children:
            folder.children.append(child)
    return folder


def image_files(folder: Path) -> list[str]:
    """The image files in ``folder``, and then in its subfolders, in natural order."""
    return scan(folder).all_images()


def holds_only_videos(folder: Path) -> bool:
    """Whether ``folder`` has videos, and no image at any depth. It stops at the first image."""
    readable, found = set(readable_extensions()), False
    for place, inside, files in os.walk(folder):
        inside[:] = [name for name in inside if name[0] != "." and name not in _SYSTEM_FOLDERS]
        if read_config(Path(place)):  # A run's own pictures are not data.
            files = [name for name in files if name not in RUN_PICTURES]
        extensions = {name.rpartition(".")[2].lower() for name in files if name[0] != "."}
        if extensions & readable:
            return False
        found = found or not extensions.isdisjoint(_VIDEOS)
    return found
