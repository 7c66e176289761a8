"""``ssocl predict``: a classifier's answers for a folder or a video, as a CSV file."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from avalanche_ssocl.data import load_data
from avalanche_ssocl.data.adapters import raw_batch
from avalanche_ssocl.data.catalogue import is_video
from avalanche_ssocl.data.files import FileSource
from avalanche_ssocl.data.video import video_files, video_frames
from avalanche_ssocl.experiments.inputs import eval_batch_size
from avalanche_ssocl.experiments.options import refuse_unused
from avalanche_ssocl.learning.classifier import load_classifier
from avalanche_ssocl.models import Encoder
from avalanche_ssocl.models.embedder import Embedder
from avalanche_ssocl.runtime.console import tell
from avalanche_ssocl.runtime.device import resolve_device, resolve_precision
from avalanche_ssocl.runtime.files import atomic, check_output
from avalanche_ssocl.runtime.names import as_text, printable

COLUMNS = ("path", "label", "confidence", "novelty", "frame")

Batches = Iterator[tuple[Tensor, list[tuple[str, int | None]]]]
"""Images at the encoder's size, each with its file and any frame number."""


def _image_batches(folder: Path, encoder: Encoder, skipped: dict[str, str]) -> Batches:
    data = load_data(folder, None, encoder.size, encoder.framing, unlabelled=True)
    tell(data.summary())
    files = data.train.source
    assert isinstance(files, FileSource)
    for batch in data.train.batches(eval_batch_size(encoder.size)):
        if len(batch.y):
            yield batch.x, [(files.paths[row], None) for row in batch.rows.tolist()]
    skipped |= data.skipped


def _frame_batches(path: Path, encoder: Encoder, stride: int, skipped: dict[str, str]) -> Batches:
    for file in video_files(path):
        frames = video_frames(file, stride, skipped=skipped)
        small = (raw_batch([frame], encoder.size, encoder.framing) for frame in frames)
        numbered = enumerate(small)
        while batch := list(islice(numbered, eval_batch_size(encoder.size))):
            yield torch.cat([x for _, x in batch]), [(str(file), n * stride) for n, _ in batch]


def _is_ours(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline().strip() == ",".join(COLUMNS)


def write_predictions(
    model: Path,
    data: Path,
    out: Path,
    stride: int | None,
    device: str | torch.device | None,
    precision: str,
) -> dict[str, Any]:
    """Label every image or frame of ``data``, and return the rows and what was skipped."""
    check_output(out, [".csv"], _is_ours)
    place = resolve_device(device)
    classifier = load_classifier(model).to(place)
    embed = Embedder(classifier.encoder, place, resolve_precision(precision, place))
    skipped: dict[str, str] = {}
    if is_video(data):
        batches = _frame_batches(data, classifier.encoder, stride or 1, skipped)
    else:
        refuse_unused("to images", frame_stride=stride)
        batches = _image_batches(data, classifier.encoder, skipped)

    rows: list[dict[str, Any]] = []
    for images, places in batches:
        found = classifier.decide(embed(images))
        answers = zip(
            classifier.names(found), found.confidence.tolist(), found.novelty.tolist(), strict=True
        )
        for (path, frame), (label, confidence, novelty) in zip(places, answers, strict=True):
            values = (path, label, round(confidence, 4), round(novelty, 4), frame)
            rows.append(dict(zip(COLUMNS, values, strict=True)))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {key: as_text(printable(row[key])) for key in ("path", "label")})
    return {"rows": rows, "skipped": skipped}
