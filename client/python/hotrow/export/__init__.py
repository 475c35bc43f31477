"""Exports a PyTorch or TorchRec model's tables for the server. It imports torch only when used."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hotrow import _files, _packed
from hotrow._packed import Table

if TYPE_CHECKING:
    import torch

    Modules: TypeAlias = torch.nn.Module | Mapping[str, torch.nn.Module]

_CONFIG_NAME = "hotrow.yaml"
_CONFIG_MARK = "# Written by hotrow.export, which replaces this file unless this line is removed.\n"


def export(module: "Modules", path: str | os.PathLike[str], *, name: str | None = None) -> Path:
    """Writes every embedding table in `module` as a packed checkpoint, and returns its path.

    Each module is run on sample ids, and the file is moved into place only if it gives the same
    answers.

    Args:
        module: An embedding module, a model that holds some, or a dict of either by name.
        path: A `.safetensors` file, or a folder for `model.safetensors`. It is replaced atomically,
            and gets a `hotrow.yaml` beside it.
        name: The model's name in that config; by default, that of `path`.

    Raises:
        ExportError: The server would not give the module's answers. Nothing has been written.
    """
    tables, check_file = tables_of(module)
    return write(tables, Path(path), name, check_file)


def tables_of(module: "Modules") -> tuple[list[Table], Callable[[Path], None]]:
    """Returns the module's tables, and a function that checks a file that was written from them.

    That function raises an ExportError unless the file gives the module's answers.
    """
    from hotrow.export import _file_check, _modules  # They import torch.

    layers = _modules.find_layers(module)
    return [table for layer in layers for table in layer.tables], partial(
        _file_check.check_file, layers
    )


def write(
    tables: Sequence[Table], path: Path, name: str | None, check: _files.Check | None = None
) -> Path:
    is_file = path.suffix == ".safetensors"
    checkpoint = path if is_file else path / _packed.FILE_NAME
    _files.replace(checkpoint, _packed.encode(tables), check)

    config = checkpoint.with_name(_CONFIG_NAME)
    if not config.exists() or config.read_bytes().startswith(_CONFIG_MARK.encode()):
        name = name or (path.stem if is_file else path.resolve().name)
        _files.replace(config, [_config(name, checkpoint.name, tables).encode()])
    return checkpoint


def _config(model: str, checkpoint: str, tables: Sequence[Table]) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    precisions = {table.rows.format.precision for table in tables}
    lines = [
        "models:",
        f"  - name: {quoted(model)}",
        f"    checkpoint: {quoted(checkpoint)}",
        "    # The checkpoint has the other settings. A lower precision is applied at load.",
        *([f"    precision: {precisions.pop()}"] if len(precisions) == 1 else []),
        "    tables:",
        *(f"      - {{name: {quoted(table.name)}}}" for table in tables),
    ]
    return _CONFIG_MARK + "".join(f"{line}\n" for line in lines)
