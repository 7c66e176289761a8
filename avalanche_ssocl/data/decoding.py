"""From a file's bytes to pixels, with Pillow."""

import functools
import importlib.util
import io
import sys
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from avalanche_ssocl.runtime.formats import DataUnavailableError
from avalanche_ssocl.views.pixels import pil_pixels

_FORMATS = {
    "JPEG": "jpg jpeg jpe jfif mpo",
    "PNG": "png",
    "WEBP": "webp",
    "BMP": "bmp",
    "TIFF": "tif tiff",
    "GIF": "gif",
    "PPM": "ppm pgm pbm pnm",
    "AVIF": "avif",
    "JPEG2000": "jp2",
}
"""Pillow's name for each format that we read, and its extensions."""
HEIC = ("heic", "heif", "hif")
_PADDING = bytes(16)
"""Lets the decoder finish a JPEG that lacks only its end marker, as webcams write them."""
_DRAFT_MARGIN = 4
"""A JPEG is decoded at a reduced scale only while it stays this many times the size wanted."""
_DEEP_LAYOUTS = [f"{mode};16{order}" for mode in ("RGB", "RGBA", "RGBX") for order in "BLN"]
_NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"


class UndecodableError(OSError):
    """A file that was read, but holds no image that we can use."""


@functools.cache
def _formats() -> dict[str, str]:
    if importlib.util.find_spec("pillow_heif") is None:
        return _FORMATS
    importlib.import_module("pillow_heif").register_heif_opener()
    return _FORMATS | {"HEIF": " ".join(HEIC)}


def readable_extensions() -> list[str]:
    """In lower case, without the dot. HEIC is among them if the ``heic`` extra is installed."""
    return " ".join(_formats().values()).split()


def unavailable(path: object, error: OSError) -> DataUnavailableError:
    """The error that stops a run when the system cannot read its input."""
    return DataUnavailableError(
        f"cannot read {path} ({error.strerror or error}): restore it, and run the same command"
    )


def _open(content: bytes) -> Any:
    """Pillow goes by content, not by name, so it is kept to the formats above."""
    return Image.open(io.BytesIO(content), formats=list(_formats()))


def _sixteen_bit_colour(image: Any) -> str | None:
    """Pillow's name for the layout of a file's samples, such as ``RGB;16B``, if they are such."""
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return None
    codec, _, _, arguments = image.tile[0]
    if codec == "ppm":
        return "RGB;16B" if arguments[-1] == 65535 else None
    layout = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    if layout in _DEEP_LAYOUTS:
        return str(layout).replace(";16N", ";16" + _NATIVE_ORDER)
    return None


def _with_both_bytes(content: bytes, layout: str) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour; told the other byte order, it keeps the low."""
    halves = []
    for order in "BL" if layout.endswith("B") else "LB":
        image, read_as = _open(content), layout[:-1] + order
        for index, tile in enumerate(image.tile):
            if tile.codec_name == "ppm":
                image.tile[index] = tile._replace(codec_name="raw", args=read_as)
            elif isinstance(tile.args, tuple):
                image.tile[index] = tile._replace(args=(read_as, *tile.args[1:]))
            else:
                image.tile[index] = tile._replace(args=read_as)
        halves.append(pil_pixels(image).astype(np.uint16))
    return halves[0] << 8 | halves[1]


def read_pixels(path: str, size: int | None = None) -> np.ndarray:
    """One file's upright pixels at their own depth, as ``(H, W, 3)`` or ``(H, W)``.

    Args:
        path: The file.
        size: The side that the image will be scaled to, which lets large JPEGs decode faster.

    Raises:
        DataUnavailableError: The system could not read the file.
        UndecodableError: Its content is not a usable image.
    """
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise unavailable(path, error) from error
    try:
        is_jpeg = content.startswith(b"\xff\xd8")
        image = _open(content + _PADDING if is_jpeg else content)
        if layout := _sixteen_bit_colour(image):
            return _with_both_bytes(content, layout)
        if image.format == "PPM" and image.mode == "I" and image.tile[0].codec_name != "raw":
            # Its maxval says what white is, and Pillow scales that to 65535.
            return (pil_pixels(image) / 257).round().astype(np.uint8)
        if is_jpeg and size:
            image.draft(None, (_DRAFT_MARGIN * size,) * 2)
        return pil_pixels(image)
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UndecodableError(f"over the limit of {limit:,} pixels") from None
    except UnidentifiedImageError:
        if content.startswith((b"II*", b"MM\0*")):
            reason = "damaged, or an unsupported kind of TIFF (float colour, or 64 bits)"
        else:
            reason = "damaged, or not an image" if content else "empty"
        raise UndecodableError(reason) from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise UndecodableError(f"damaged ({error})") from None
