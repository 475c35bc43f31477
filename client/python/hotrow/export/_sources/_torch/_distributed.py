"""Reads a folder that torch.distributed.checkpoint wrote, with its pickled index.

There is one index, `.metadata`, or else each rank has its own, if they saved without collectives.
"""

import io
import json
import pickle
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import torch

from hotrow._packed import ExportError
from hotrow.export._saved_list import SavedList
from hotrow.export._sources._reading import reading
from hotrow.export._sources._torch import _pickled, _unpickling
from hotrow.export._sources._torch._chunks import Chunk, ChunkedTensor
from hotrow.export._sources._torch._safetensors_files import check_numbered, inside, saved_offsets
from hotrow.export._sources._torch._state import EXTRA_STATE, SavedState

if TYPE_CHECKING:
    from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata

_MOST_OBJECTS = 100  # That are read of one dict.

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


def indexes_in(folder: Path) -> list[Path]:
    by_rank = {
        int(match[1]): path
        for path in folder.iterdir()
        if (match := re.fullmatch(r"__([0-9]+)\.metadata", path.name))
    }
    if (whole := folder / ".metadata").is_file():
        if by_rank:
            raise ExportError(f"{folder} has the indexes of two saves; remove the older ones")
        return [whole]
    check_numbered(by_rank, 0, f"{folder} lacks the index of rank")
    return [by_rank[rank] for rank in sorted(by_rank)]


def open_distributed(indexes: list[Path]) -> SavedState:
    from torch.distributed.checkpoint.metadata import (  # Slow to import.
        MetadataIndex,
        TensorStorageMetadata,
    )

    state = SavedState()
    entries: dict[str, TensorStorageMetadata] = {}
    chunks: dict[str, list[Chunk]] = {}
    objects: dict[str, dict[str, tuple[list[str], Any]]] = {}  # By the dict that has them.
    for path in indexes:
        with reading(path, Exception), path.open("rb") as file:
            index: Metadata = _IndexUnpickler(file).load()
            for key, entry in index.state_dict_metadata.items():
                if not isinstance(entry, TensorStorageMetadata):
                    names = [*map(str, (index.planner_data or {}).get(key, [key]))]
                    if place := index.storage_data.get(MetadataIndex(key)):
                        objects.setdefault(".".join(names[:-1]), {})[key] = names, place
                    continue
                if entries.setdefault(key, entry).size != entry.size:
                    raise ExportError(f"{key}: several ranks saved it, with different shapes")
                state.nesting[key] = [*map(str, (index.planner_data or {}).get(key, ())[:-1])]
                for chunk in entry.chunks:
                    place = index.storage_data[MetadataIndex(key, chunk.offsets)]
                    offsets, sizes = tuple(chunk.offsets), tuple(chunk.sizes)
                    read = partial(_read_shard, path.parent, place, key, offsets, sizes, entry)
                    chunks.setdefault(key, []).append(Chunk(offsets, sizes, read))
    for key, entry in entries.items():
        dtype = entry.properties.dtype
        state.tensors[key] = ChunkedTensor(key, entry.size, dtype, chunks.get(key, []))
    for parent, entries_of_dict in objects.items():
        _add_objects(state, indexes[0].parent, parent, entries_of_dict)
    return state


def _add_objects(
    state: SavedState, folder: Path, parent: str, entries: Mapping[str, tuple[list[str], Any]]
) -> None:
    """Each entry of a dict is saved by itself, so a map of ids is only counted, and is not read."""
    if parent:
        state.lists[parent] = SavedList([len(entries)])
    for key, (names, place) in entries.items():
        if EXTRA_STATE in key:
            state.tensors[key] = torch.empty(0)
        elif "param_groups" not in names and (not parent or len(entries) <= _MOST_OBJECTS):
            path = inside(folder, place.relative_path)
            with reading(path, LookupError, TypeError, AttributeError), path.open("rb") as file:
                file.seek(place.offset)
                data = io.BytesIO(file.read(place.length))
                _pickled.add(state, _unpickling.load(data, f"{key}: its data in {path}"), names)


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


def _read_shard(
    folder: Path,
    place: Any,  # noqa: ANN401
    key: str,
    offsets: tuple[int, ...],
    sizes: tuple[int, ...],
    entry: "TensorStorageMetadata",
) -> torch.Tensor:
    if transforms := getattr(place, "transform_descriptors", None):
        raise ExportError(f"{key}: it was saved through {transforms}; save it plainly")
    path = inside(folder, place.relative_path)
    what = f"{key}: its shard in {path}"
    with reading(path, LookupError, TypeError, RuntimeError), path.open("rb") as file:
        file.seek(place.offset)
        start = file.read(9)
        file.seek(place.offset)
        if start.endswith(b"\0\0\0\0{"):
            data = _read_from_safetensors(file, key, offsets, what)
            return torch.frombuffer(data, dtype=entry.properties.dtype).view(sizes)
        record = _unpickling.load(io.BytesIO(file.read(place.length)), what)
        shard = _unpickling.as_tensor(record) if isinstance(record, _unpickling.Record) else None
    if shard is None:
        raise ExportError(f"{what} is not a tensor of plain values")
    return shard


def _read_from_safetensors(
    file: IO[bytes], key: str, offsets: tuple[int, ...], what: str
) -> bytearray:
    """All of a rank's tensors follow its other objects, as one safetensors file would have them."""
    header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 1 << 30)))
    if saved_offsets(header).get(key) != offsets:  # torch keeps one shard of a tensor in each file.
        raise ExportError(f"{what} was overwritten by another; save in torch's default format")
    begin, end = header[key]["data_offsets"]
    file.seek(begin, io.SEEK_CUR)
    if len(data := bytearray(file.read(end - begin))) < end - begin:
        raise EOFError(f"it ends within {key}")
    return data
