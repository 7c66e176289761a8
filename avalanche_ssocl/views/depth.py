"""Scaling images of more than 8 bits, whose files do not say how many of their bits are in use."""

import numpy as np

_SENSOR_WHITES = (1023, 4095, 16383)
_INTEGER_WHITES = (255, *_SENSOR_WHITES, *(4**power - 1 for power in range(8, 17)))
"""8, 10, 12 bits and so on, up to 32."""
_FLOAT_WHITES = (1, 3, 15, 63, *_INTEGER_WHITES)
_WIDENED = np.int32(257)
"""8 bits that were widened to 16 are all multiples of this, however dark the image is."""
_OVERSHOOT = 0.1
"""Filters and resampling leave floats a little outside their range, by up to this share."""


def _least_white(pixels: np.ndarray) -> int:
    """The lowest usual white level that holds every value."""
    low, high = float(pixels.min()), float(pixels.max())
    is_float = pixels.dtype.kind == "f"
    if not is_float and low >= 0 and 0 < high <= 65535 and not (pixels % _WIDENED).any():
        return 65535
    slack = _OVERSHOOT if is_float else 0
    for white in _FLOAT_WHITES if is_float else _INTEGER_WHITES:
        if high <= white * (1 + slack):
            if low >= -slack * white:
                return white
            break
    raise ValueError(
        f"pixel values from {low:.3g} to {high:.3g} are not supported: black must be 0"
    )


class WhiteLevel:
    """The value that means white in one source's images.

    It is shared, so that a dark frame stays darker than its neighbours.

    >>> level = WhiteLevel()
    >>> level.observe(np.array([4000], np.uint16))  # So the camera has 12 bits.
    >>> level.eight_bit(np.array([0, 1000], np.uint16))
    array([ 0, 62], dtype=uint8)
    """

    def __init__(self) -> None:
        self._white = {"float": 0, "integer": 0}

    @staticmethod
    def _kind(pixels: np.ndarray) -> str:
        return "float" if pixels.dtype.kind == "f" else "integer"

    def observe(self, pixels: np.ndarray) -> None:
        """Raise the level to hold these pixels."""
        if pixels.dtype != np.uint8:
            kind = self._kind(pixels)
            self._white[kind] = max(self._white[kind], _least_white(pixels))

    def eight_bit(self, pixels: np.ndarray) -> np.ndarray:
        """``pixels`` as uint8. An image that is brighter than the level gets its own."""
        if pixels.dtype == np.uint8:
            return pixels
        white = _least_white(pixels)
        # A sensor that has saturated shows its own depth, whatever other files in a folder have.
        if pixels.max() not in _SENSOR_WHITES:
            white = max(white, self._white[self._kind(pixels)])
        return (pixels * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
