"""Reads safetensors files, which may hold a state dict between them, or shards of its tensors."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from hotrow._packed import TABLES_KEY, ExportError
from hotrow._safetensors import METADATA, read_header
from hotrow.export._sources._reading import reading
from hotrow.export._sources._torch._chunks import Chunk, ChunkedTensor
from hotrow.export._sources._torch._state import SavedState

_SHARDING_KEY = "DCP_SHARDING_INFO"
_KNOWN_KEYS = ("format", "DCP_VERSION", _SHARDING_KEY)
_FAULTS = (LookupError, TypeError, AttributeError, safetensors.SafetensorError)

# How torch.distributed.checkpoint's HuggingFaceStorageWriter names its files. Ranks count from 1.
_PART = re.compile(r"(?:shard-(?P<rank>\d+)-)?model-(?P<part>\d+)-of-(?P<parts>\d+)\.safetensors")


def open_file(path: Path) -> SavedState:
    with reading(path, *_FAULTS):
        is_shard = saved_offsets(read_header(path))
    if is_shard:
        raise ExportError(
            f"{path} is one shard of a distributed checkpoint, which is one rank's file and may "
            f"hold only parts of tables; name the whole folder, {path.parent}"
        )
    return _open([path], {})


def open_index(path: Path) -> SavedState:
    with reading(path, *_FAULTS):
        index = json.loads(path.read_bytes())
        homes = {key: inside(path.parent, name) for key, name in index["weight_map"].items()}
        state = _open([*dict.fromkeys(homes.values())], homes)
        if missing := homes.keys() - state.tensors.keys():
            raise ValueError(f"its files lack {min(missing)!r}")
        # Ranks that were not told to save in shards write over one another's files.
        shards = [each for each in state.tensors.values() if isinstance(each, ChunkedTensor)]
        size = sum(each.shape.numel() * each.dtype.itemsize for each in shards)
        if shards and size < index.get("metadata", {}).get("total_size", 0):
            raise ValueError(
                "its files hold only one rank's shards; save with save_distributed=True"
            )
    return state


def parts_in(folder: Path) -> list[Path]:
    """Returns the files of a checkpoint that has no index, if the folder is one."""
    parts = {path: match for path in folder.iterdir() if (match := _PART.fullmatch(path.name))}
    ranks = {int(match["rank"]) for match in parts.values() if match["rank"]}
    check_numbered(ranks, 1, f"{folder} lacks the files of shard")
    if parts:
        beyond = max(int(match["parts"]) for match in parts.values()) + 1
        numbers = {beyond, *(int(match["part"]) for match in parts.values())}
        check_numbered(numbers, 1, f"{folder} lacks the file of part")
    return sorted(parts)


def open_parts(paths: Sequence[Path]) -> SavedState:
    return _open(paths, {})


def check_numbered(numbers: Collection[int], first: int, lack: str) -> None:
    for number in range(first, first + len(numbers)):
        if number not in numbers:
            raise ExportError(f"{lack} {number}")


def inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ExportError(f"{folder}: its file {name!r} is outside its folder")
    return folder / name


def saved_offsets(header: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Returns where in its whole tensor each of a distributed checkpoint's shards belongs."""
    shards = json.loads((header.get(METADATA) or {}).get(_SHARDING_KEY, "{}"))
    return {key: tuple(shard["saved_offsets"]) for key, shard in shards.items()}


def _open(paths: Sequence[Path], homes: Mapping[str, Path]) -> SavedState:
    """`homes` has the file that an index gives for each tensor."""
    state = SavedState()
    metadata: dict[str, str] = {}
    shards: dict[str, list[tuple[tuple[int, ...], torch.Tensor]]] = {}
    for path in paths:
        with reading(path, *_FAULTS):
            header = read_header(path)
            metadata |= header.get(METADATA) or {}
            if TABLES_KEY in metadata:
                raise ExportError(f"{path} has been exported already; `hotrow serve` reads it")
            offsets = saved_offsets(header)
            for key, tensor in safetensors.torch.load_file(path).items():
                if key in offsets:
                    shards.setdefault(key, []).append((offsets[key], tensor))
                elif homes.get(key, path) == path:
                    if key in state.tensors and not homes:
                        raise ExportError(f"{path} has {key!r}, and so has another of its parts")
                    state.tensors[key] = tensor
    state.tensors.update({key: _joined(key, each) for key, each in shards.items()})
    # `save_model` stores a tied tensor once, and maps its other keys to that one.
    for key, kept in metadata.items():
        if kept in state.tensors and "." in key:
            state.tensors.setdefault(key, state.tensors[kept])
        elif key not in _KNOWN_KEYS:
            state.metadata.append(key)
    return state


def _joined(key: str, shards: Sequence[tuple[tuple[int, ...], torch.Tensor]]) -> ChunkedTensor:
    """The files do not record the whole tensor's shape, so it ends where its shards do."""
    chunks = [Chunk(offsets, tuple(shard.shape), shard.detach) for offsets, shard in shards]
    ends = ([at + n for at, n in zip(each.offsets, each.sizes, strict=True)] for each in chunks)
    return ChunkedTensor(key, [*map(max, zip(*ends, strict=True))], shards[0][1].dtype, chunks)
