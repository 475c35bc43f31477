"""Reads the files of torch.save, torch.distributed.checkpoint and safetensors.

It never runs code from a file.
"""

import importlib
import io
import json
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
import torch

from hotrow._packed import TABLES_KEY, ExportError
from hotrow._safetensors import METADATA, read_header
from hotrow.export import _reasons
from hotrow.export._discovery import is_within
from hotrow.export._tensors import TensorLike

if TYPE_CHECKING:
    from torch.distributed.checkpoint.metadata import (
        ChunkStorageMetadata,
        Metadata,
        TensorStorageMetadata,
    )

# The key of a module's non-tensor state. An empty tensor takes its place, so that the check for
# unexpected tensors sees it.
_EXTRA_STATE = "_extra_state"

# The only classes in a distributed checkpoint's index, besides torch's dtypes. Each is plain data.
_INDEX_CLASSES = {
    "torch.distributed.checkpoint.metadata": {
        "BytesStorageMetadata",
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    },
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "torch": {"Size"},
}


def open_state(path: Path, ignored: Sequence[str] = ()) -> dict[str, TensorLike]:
    """Returns the tensors by their dotted keys. Their data is read only when it is used.

    `ignored` names tensors, modules and metadata keys to treat as absent.
    """

    def is_kept(key: str) -> bool:
        return not any(is_within(key, name) for name in ignored)

    if path.is_dir():
        state = _open_distributed(path)
    elif path.suffix in (".safetensors", ".json"):
        state, unknown = _open_safetensors(path)
        if keys := sorted(filter(is_kept, unknown)):
            raise ExportError(f"{path}: its metadata has {keys}: {_reasons.for_metadata(keys)}")
    else:
        state = _open_pickle(path)
    return {key: tensor for key, tensor in state.items() if is_kept(key)}


def _open_safetensors(path: Path) -> tuple[dict[str, TensorLike], list[str]]:
    """Returns the tensors of a file or of an index's files, and any unknown metadata keys."""
    state: dict[str, TensorLike] = {}
    metadata: dict[str, str] = {}
    try:
        weight_map = json.loads(path.read_bytes())["weight_map"] if path.suffix == ".json" else {}
        for name in dict.fromkeys(weight_map.values()) or [path.name]:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"{name!r} is outside its folder")
            metadata |= read_header(path.parent / name).get(METADATA) or {}
            tensors = safetensors.torch.load_file(path.parent / name)
            state |= {
                key: each for key, each in tensors.items() if weight_map.get(key, name) == name
            }
        if missing := weight_map.keys() - state.keys():
            raise ValueError(f"its files lack {min(missing)!r}")
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        safetensors.SafetensorError,
    ) as error:
        raise ExportError(f"{path} cannot be read: {error}") from error
    if TABLES_KEY in metadata:
        raise ExportError(f"{path} has been exported already; `hotrow serve` reads it")
    # `save_model` stores a tied tensor once, and maps its other keys to that one.
    tied = {key: state[kept] for key, kept in metadata.items() if kept in state and "." in key}
    return tied | state, [key for key in metadata if key != "format" and key not in tied]


def _open_pickle(path: Path) -> dict[str, TensorLike]:
    path.stat()  # Report a missing file as missing, and not as damaged.
    is_zip = zipfile.is_zipfile(path)  # The format before torch 1.6 cannot be mapped.
    with _narrow_tensors_allowed(path) if is_zip else nullcontext():
        state = _load(path, str(path), mmap=is_zip)
    if not isinstance(state, Mapping):
        raise ExportError(f"{path} holds a {type(state).__name__}, not a state dict")
    return dict(_flattened(state, ""))


def _load(file: Path | io.BytesIO, what: str, mmap: bool = False) -> object:
    try:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # A damaged file can raise nearly anything.
        if needed := re.search(r"GLOBAL (\S+)", str(error)):
            raise ExportError(
                f"{what} holds a {needed[1]}, which only running its code could load; save "
                "`model.state_dict()` alone, or call `hotrow.export(model, path)`"
            ) from None
        if isinstance(error, PermissionError):
            raise
        raise ExportError(f"{what} is damaged, or was not written by torch.save") from error


def _narrow_tensors_allowed(path: Path) -> AbstractContextManager[None]:
    """Lets torch.load read TorchRec's int4 and int2 tensor classes, which only wrap bytes."""
    classes = []
    with suppress(ImportError, RuntimeError, ValueError, pickle.UnpicklingError):
        for name in torch.serialization.get_unsafe_globals_in_checkpoint(path):
            if match := re.fullmatch(r"(torchrec\.tensor_types)\.(UInt[24]Tensor)", name):
                classes.append(getattr(importlib.import_module(match[1]), match[2]))
    return torch.serialization.safe_globals(classes)


def _flattened(state: Mapping[object, object], prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in state.items():
        if str(key).endswith(_EXTRA_STATE):
            yield f"{prefix}{key}", torch.empty(0)
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value


class _IndexUnpickler(pickle.Unpickler):
    """Unpickles only the classes that an index needs. torch's own reader allows any class."""

    def find_class(self, module: str, name: str) -> Any:  # noqa: ANN401
        if module.partition(".")[0] == "pathlib":  # Where it was saved, which is not needed.
            return lambda *parts: None
        if (module, name) == ("builtins", "getattr"):  # How some Pythons save an enum's member.
            return lambda enum, member: enum.__members__[member]
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if is_dtype or name in _INDEX_CLASSES.get(module, ()):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, which an index should not")


def _open_distributed(folder: Path) -> dict[str, TensorLike]:
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata  # Slow to import.

    if not (path := folder / ".metadata").is_file():
        raise ExportError(f"{folder} has no .metadata, so it is no torch.distributed.checkpoint")
    with path.open("rb") as file:
        try:
            index: Metadata = _IndexUnpickler(file).load()
            entries = index.state_dict_metadata.items()
        except Exception as error:
            raise ExportError(f"{path} cannot be read: {error}") from error
    return {
        key: _ChunkedTensor(folder, index, key, entry)
        if isinstance(entry, TensorStorageMetadata)
        else torch.empty(0)
        for key, entry in entries
        if isinstance(entry, TensorStorageMetadata) or _EXTRA_STATE in key
    }


class _ChunkedTensor:
    """A tensor that was saved in shards. It keeps only the shards that are partly read."""

    def __init__(
        self, folder: Path, index: "Metadata", key: str, entry: "TensorStorageMetadata"
    ) -> None:
        self.shape = entry.size
        self.dtype = entry.properties.dtype
        self._folder = folder
        self._index = index
        self._key = key
        self._chunks = entry.chunks
        self._loaded: dict[torch.Size, torch.Tensor] = {}

    def __getitem__(self, rows: slice, /) -> torch.Tensor:
        start, stop, _ = rows.indices(self.shape[0])
        block = torch.empty(stop - start, *self.shape[1:], dtype=self.dtype)
        filled = 0
        for chunk in self._chunks:
            (top, *columns) = (
                slice(at, at + size) for at, size in zip(chunk.offsets, chunk.sizes, strict=True)
            )
            first, last = max(start, top.start), min(stop, top.stop)
            if first >= last:
                continue
            if chunk.offsets not in self._loaded:
                self._loaded[chunk.offsets] = self._read(chunk)
            shard = (
                self._loaded.pop(chunk.offsets) if last == top.stop else self._loaded[chunk.offsets]
            )
            part = shard[first - top.start : last - top.start]
            block[first - start : last - start, *columns] = part
            filled += part.numel()
        if filled != block.numel():
            raise ExportError(f"{self._key}: its shards do not cover rows {start} to {stop - 1}")
        return block

    def _read(self, chunk: "ChunkStorageMetadata") -> torch.Tensor:
        from torch.distributed.checkpoint.metadata import MetadataIndex

        place = self._index.storage_data[MetadataIndex(self._key, chunk.offsets)]
        path = self._folder / place.relative_path
        if Path(place.relative_path).is_absolute() or ".." in Path(place.relative_path).parts:
            raise ExportError(f"{self._key}: its shard {path} is outside the checkpoint")
        if transforms := getattr(place, "transform_descriptors", None):
            raise ExportError(f"{self._key}: it was saved through {transforms}; save it plainly")
        with path.open("rb") as file:
            file.seek(place.offset)
            shard = _load(io.BytesIO(file.read(place.length)), f"{self._key}: its shard in {path}")
        if not isinstance(shard, torch.Tensor) or shard.shape != chunk.sizes:
            raise ExportError(f"{self._key}: its shard in {path} is not what the index describes")
        return shard
