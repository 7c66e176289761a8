"""Files that are whole or absent, and nested state stored without pickle."""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, runtime_checkable

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from avalanche_ssocl.runtime.formats import STATE_FORMAT, DamagedFileError, check_format

SCRATCH_PREFIX = ".partial-ssocl-"


@runtime_checkable
class Stateful(Protocol):
    """Anything that can go into a checkpoint."""

    def state_dict(self) -> dict[str, Any]:
        """Its state, as data that `save_state` takes."""

    def load_state_dict(self, state: dict[str, Any]) -> object:
        """Restore that state."""


def check_output(out: Path, suffixes: Sequence[str], is_ours: Callable[[Path], bool]) -> None:
    """Refuse an ``--out`` of the wrong type, or one that would replace somebody else's file."""
    if out.suffix not in suffixes:
        raise ValueError(f"--out must name a {' or '.join(suffixes)} file, got {out}")
    if out.exists() and not is_ours(out):
        raise FileExistsError(f"{out} was not written by this command: use another name")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces ``path`` once it is complete and on disk."""
    try:
        # A folder, because safetensors puts a temporary file of its own beside its target.
        with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as folder:
            scratch = Path(folder, path.name)
            scratch.touch()
            usual_mode = scratch.stat().st_mode
            yield scratch
            if scratch.stat().st_mode != usual_mode:  # safetensors ignores the umask.
                scratch.chmod(usual_mode)
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    except (OSError, SafetensorError) as error:
        raise OSError(f"could not write {path}: {error}") from error


def write_json(path: Path, value: Any) -> None:
    """Write ``value`` atomically as UTF-8 JSON."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n")


def tensor_bytes(tensor: Tensor) -> memoryview:
    """A tensor's values in row-major order, whatever its layout and device."""
    if not tensor.numel():  # Its strides may be anything, which view refuses.
        return memoryview(b"")
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    total = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensor_bytes(tensors[name]), total)
    return f"{total:08x}"


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    """Write contiguous CPU tensors atomically to a safetensors file, with a checksum."""
    with atomic(path) as scratch:
        save_file(tensors, scratch, metadata | {"checksum": _checksum(tensors, metadata)})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata that `write_tensors` wrote. Format 1 has no checksum to verify."""
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise DamagedFileError(f"{path} is damaged ({error})") from error
    stored = metadata.pop("checksum", None)
    if stored is not None and stored != _checksum(tensors, metadata):
        raise DamagedFileError(f"{path} is damaged (its checksum does not match)")
    return tensors, metadata


def save_state(path: Path, state: Any) -> None:
    """Store nested dicts, lists, tuples, numbers, strings and tensors in one safetensors file."""
    tensors: dict[str, Tensor] = {}
    storages: set[int] = set()

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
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

    tree = json.dumps(encode(state))
    write_tensors(path, tensors, format=str(STATE_FORMAT), tree=tree)


def load_state(path: Path) -> Any:
    """Read what `save_state` wrote."""
    tensors, metadata = read_tensors(path)

    def decode(node: dict[str, Any]) -> Any:
        if "tensor" in node:
            return tensors[node["tensor"]]
        return dict(node["dict"]) if "dict" in node else tuple(node["tuple"])

    try:
        check_format(path, int(metadata["format"]), STATE_FORMAT)
        return json.loads(metadata["tree"], object_hook=decode)
    except (KeyError, json.JSONDecodeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error})") from error
