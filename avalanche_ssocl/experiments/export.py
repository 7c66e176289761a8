"""``ssocl export``: an encoder or a classifier as a file that needs none of our code."""

import json
import zipfile
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avalanche_ssocl.learning.classifier import FILE, Classifier, load_classifier
from avalanche_ssocl.models import Encoder, load_encoder
from avalanche_ssocl.runtime.checks import import_extra
from avalanche_ssocl.runtime.files import atomic, check_output

MARK = "avalanche-ssocl"
"""The name under which a file holds the classes, as JSON. It also tells our files from others."""
_ONNX_OPSET = 18
"""The first with an antialiased resize."""
_THOUSANDTHS = 1000


class Standalone(nn.Module):
    """``model`` on uint8 images, with its framing written so that any size can be traced."""

    def __init__(self, model: Encoder | Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        model = self.model
        encoder = model.encoder if isinstance(model, Classifier) else model
        framing, (height, width) = encoder.framing, images.shape[2:]
        sides = (height, width) if framing.part == "whole" else (torch.sym_min(height, width),) * 2
        share = round(framing.crop * _THOUSANDTHS)
        rows, columns = ((side * share + _THOUSANDTHS // 2) // _THOUSANDTHS for side in sides)
        # A slice would tie the trace to whether the example was wide or tall.
        window = images.index_select(2, torch.arange(rows) + (height - rows) // 2)
        window = window.index_select(3, torch.arange(columns) + (width - columns) // 2).float()
        size = (encoder.size, encoder.size)
        square = F.interpolate(window, size, mode=framing.interpolation, antialias=True)
        features = encoder(square.round().clamp(0, 255).to(torch.uint8))
        return tuple(model.decide(features)) if isinstance(model, Classifier) else (features,)


def _is_ours(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return MARK.encode() in path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(MARK) for name in archive.namelist())


def write_program(source: str, out: Path) -> str:
    """Export the classifier at ``source``, or else its encoder, and say which it was."""
    check_output(out, [".onnx", ".pt2"], _is_ours)
    if out.suffix == ".onnx":
        import_extra("onnxscript", "onnx")
    model = load_classifier(source) if Path(source, FILE).exists() else load_encoder(source)
    encoder = model.encoder if isinstance(model, Classifier) else model
    if encoder.framing.part == "border" or encoder.framing.crop > 1:
        raise ValueError(f"{source} pads its images, which cannot be exported")
    about = json.dumps({"classes": model.classes if isinstance(model, Classifier) else None})

    example = torch.zeros(2, 3, 2 * encoder.size + 3, 3 * encoder.size + 5, dtype=torch.uint8)
    free: Any = torch.export.Dim.DYNAMIC
    standalone = Standalone(model).eval().requires_grad_(False)
    for tensor in (*standalone.parameters(), *standalone.buffers()):
        tensor.data = tensor.data.contiguous()  # torch warns when it saves a channels-last one.
    shapes = {"images": {0: free, 2: free, 3: free}}
    program = torch.export.export(standalone, (example,), dynamic_shapes=shapes)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic(out) as scratch:
        if out.suffix == ".pt2":
            torch.export.save(program, scratch, extra_files={MARK: about})
        else:
            names = ["label", "confidence", "novelty"] if model is not encoder else ["features"]
            converted = torch.onnx.export(
                program, output_names=names, opset_version=_ONNX_OPSET, verbose=False
            )
            assert converted is not None
            converted.model.metadata_props[MARK] = about
            converted.save(scratch, external_data=False)
    return "encoder" if model is encoder else "classifier"
