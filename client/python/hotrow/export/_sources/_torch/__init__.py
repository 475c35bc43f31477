"""Reads the state dicts and training checkpoints of torch.save, safetensors and torch's DCP."""

import shlex
from pathlib import Path

from hotrow._packed import ExportError
from hotrow.export import _state_dict
from hotrow.export._sources._reading import Found, Request, passed_over, reading
from hotrow.export._sources._torch import _distributed, _pickled, _safetensors_files, _training
from hotrow.export._sources._torch._state import SavedState

# What Hugging Face's libraries call the weights in a model's folder.
_FILES = ("model.safetensors.index.json", "model.safetensors", "pytorch_model.bin")


def read(path: Path, request: Request) -> Found:
    saved = _open(path)
    if keys := sorted(key for key in saved.metadata if not request.ignores(key)):
        flags = " ".join(f"--ignore {shlex.quote(key)}" for key in keys)
        raise ExportError(
            f"{path}: its metadata has {keys}: if that has no bearing on the tables, pass {flags}"
        )
    model = _training.find_model(saved, request)
    tables = _state_dict.read_tables(
        model.tensors, request.chosen, request.stated, model.containers, model.lists
    )
    left_out = _state_dict.other_matrices(model.tensors, tables, model.containers)
    return Found(tables, left_out, passed_over(model.others))


def _open(path: Path) -> SavedState:
    if path.is_dir():
        return _open_folder(path)
    with reading(path), path.open("rb") as file:
        is_safetensors = file.read(9).endswith(b"\0\0\0\0{") or path.suffix == ".safetensors"
    if is_safetensors:
        return _safetensors_files.open_file(path)
    is_index = path.suffix == ".json"
    return _safetensors_files.open_index(path) if is_index else _pickled.open_pickle(path)


def _open_folder(folder: Path) -> SavedState:
    if indexes := _distributed.indexes_in(folder):
        return _distributed.open_distributed(indexes)
    for name in _FILES:
        if (folder / name).is_file():
            return _open(folder / name)
    if parts := _safetensors_files.parts_in(folder):
        return _safetensors_files.open_parts(parts)
    raise ExportError(
        f"{folder} has no .metadata, so it is no torch.distributed.checkpoint, and has no "
        "model.safetensors or Parquet files; name the file that holds the embeddings"
    )
