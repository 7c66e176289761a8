"""Files that are whole or absent, and nested state stored without pickle."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from avalanche_ssocl.runtime.formats import STATE_FORMAT, DamagedFileError, check_format


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces ``path`` once it is complete and on disk."""
    try:
        # A folder, because safetensors puts a temporary file of its own beside its target.
        with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            yield (scratch := Path(folder, path.name))
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    except (OSError, SafetensorError) as error:
        raise OSError(f"could not write {path}: {error}") from error


def write_json(path: Path, value: Any) -> None:
    """Write ``value`` atomically as UTF-8 JSON."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n")


def save_state(path: Path, state: Any) -> None:
    """Store nested dicts, lists, tuples, numbers, strings and tensors in one safetensors file."""
    tensors: dict[str, torch.Tensor] = {}
    storages: set[int] = set()

    def encode(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensor = value.detach().cpu().contiguous()
            shared = tensor.untyped_storage().data_ptr() in storages
            storages.add(tensor.untyped_storage().data_ptr())
            tensors[name := str(len(tensors))] = tensor.clone() if shared else tensor
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [encode(item) for item in value]}
        return [encode(item) for item in value] if isinstance(value, list) else value

    metadata = {"format": str(STATE_FORMAT), "tree": json.dumps(encode(state))}
    with atomic(path) as scratch:
        save_file(tensors, scratch, metadata)


def load_state(path: Path) -> Any:
    """Read what `save_state` wrote."""

    def decode(node: dict[str, Any]) -> Any:
        if "tensor" in node:
            return file.get_tensor(node["tensor"]).clone()
        return dict(node["dict"]) if "dict" in node else tuple(node["tuple"])

    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_format(path, int(metadata["format"]), STATE_FORMAT)
            return json.loads(metadata["tree"], object_hook=decode)
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error})") from error
