"""What a folder's name says about it: a split, a recording, or possibly a class."""

import re

TEST_WORDS = ("test", "testing", "val", "valid", "validation", "eval", "evaluation", "dev", "tst")
"""In order of preference, when a dataset has several."""
TRAIN_WORDS = ("train", "training", "trn")
SPARE_WORDS = ("unlabeled", "unlabelled", "unsupervised", "extra")
"""Splits that are neither trained nor tested on."""
THUMBNAILS = ("thumb", "thumbs", "thumbnail", "thumbnails")
RENDITIONS = (
    *THUMBNAILS,
    *("images", "imgs", "img", "jpegimages", "photos", "frames", "originals", "previews"),
    *("rgb", "depth", "masks", "labels", "annotations", "segmentations", "jpg", "jpeg", "png"),
)
"""Folders that hold one set of pictures in several forms."""
_FILLERS = ("set", "data", "dataset", "images", "imgs", "img", "files", "final", "split")

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_WEEKDAY = "(mon|tues|wednes|thurs|fri|satur|sun)day"
_UNIX_TIME = r"1[4-9]\d{8}(\d{3})?"
"""Seconds or milliseconds, from 2014 to 2033."""
_DATES = (
    rf"{_YEAR}[-_. ]{_MONTH}",  # 2026-05, and whatever follows
    rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{{2,6}})?",  # 20260501, with any time
    rf"{_DAY}[-_.]{_DAY}[-_.](\d\d|{_YEAR})",  # 01.05.2026 or 5-1-26
    rf"{_MONTH_NAME}[-_. ]*({_DAY},? )?{_YEAR}",  # May 1, 2026
    rf"{_YEAR}[-_. ]*{_MONTH_NAME}",
)
_DATED = re.compile(rf"(?<!\d)({'|'.join(_DATES)})(?!\d)", re.IGNORECASE)
_CAMERA = re.compile(r"DCIM|[1-9]\d\d(?=.*[A-Z_])[A-Z0-9_]{5}")
"""The standard for cameras' cards: DCIM/100CANON."""
_COUNTED = re.compile(
    r"(cam(era)?|clip|video|vid|movie|rec(ording)?|capture|take|track|seq(uence)?|session|day|week"
    rf"|run|batch|part|fold|shard)[-_ ]*\d+|{_YEAR}|{_MONTH_NAME}|{_WEEKDAY}|{_UNIX_TIME}",
    re.IGNORECASE,
)


def split_of(name: str) -> tuple[str, tuple[str, ...]] | None:
    """The word that makes ``name`` a split, and the other words that say something.

    >>> split_of("Final_Training"), split_of("seg_test"), split_of("trainer")
    (('training', ()), ('test', ('seg',)), None)
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = [word.removesuffix("set") for word in re.findall(r"[^\W\d_]+", spaced)]
    words = [word for word in words if word and word not in _FILLERS]
    for word in words:
        if word in (*TRAIN_WORDS, *TEST_WORDS, *SPARE_WORDS):
            return word, tuple(other for other in words if other != word)
    return None


def is_dated(name: str) -> bool:
    """Whether a clock or a camera made this name, so that it is surely no class."""
    return bool(_DATED.search(name) or _CAMERA.fullmatch(name))


def is_recording(name: str) -> bool:
    """Whether this name is dated, or counts recordings, as ``day3``, ``cam_1`` and ``2026`` do."""
    return is_dated(name) or bool(_COUNTED.fullmatch(name))
