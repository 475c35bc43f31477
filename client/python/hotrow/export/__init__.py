"""Exports a PyTorch or TorchRec model for the server. It imports torch only when used."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hotrow import _files, _packed
from hotrow._packed import ExportError
from hotrow._wire import Bytes
from hotrow.export import _graph_file, _options
from hotrow.export._contents import Contents
from hotrow.export._gathering import contents_of as contents_of
from hotrow.export._options import ByTable
from hotrow.export._table import Table as Table

if TYPE_CHECKING:
    import torch

    Modules: TypeAlias = torch.nn.Module | Mapping[str, torch.nn.Module]
    Exportable: TypeAlias = torch.nn.Module | Table | Mapping[str, torch.nn.Module | Table]

_CONFIG_NAME = "hotrow.yaml"
_CONFIG_MARK = "# Written by hotrow.export, which replaces this file unless this line is removed.\n"


def export(
    module: "Exportable",
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    example: object = None,
    exclude: Collection[str] = (),
    precision: ByTable = None,
    unknown_ids: ByTable = None,
) -> Path:
    """Writes every embedding table in `module` as a packed checkpoint, and returns its path.

    Each module is run on sample ids, and the file is moved into place only if it gives the same
    answers. With an example, the rest of the model is written too, as an ONNX graph that the server
    scores with, and the two files must give the model's outputs.

    Args:
        module: An embedding module, a model that holds some, a `Table`, or a dict of any of those
            by name.
        path: A `.safetensors` file, or a folder for `model.safetensors`. It is replaced atomically,
            and gets a `hotrow.yaml` beside it. The graph is `NAME.dense.onnx` beside the file, or
            `dense.onnx` in the folder.
        name: The model's name in that config; by default, that of `path`.
        example: What `forward` takes: a tuple of its positional arguments, a dict of its keyword
            arguments, or its only argument.
        exclude: The paths of modules to leave out of the tables.
        precision: What the server converts the rows to, for all tables or by table name.
        unknown_ids: What an id that a table lacks gets, for all tables or by table name.

    Raises:
        ExportError: The server would not give the module's answers. Nothing has been written.
    """
    place = local_path(path)
    stated = _options.from_arguments(precision=precision, unknown_ids=unknown_ids)
    return write(contents_of(module, example, exclude, stated), place, name)


def local_path(path: str | os.PathLike[str]) -> Path:
    from hotrow._publish._storage import is_url  # That package imports this one.

    if is_url(path):
        raise ExportError(
            "an export goes to a local path; for a bucket, use publish_version or --publish"
        )
    return Path(path)


def write(contents: Contents, path: Path, name: str | None) -> Path:
    is_file = path.suffix == ".safetensors"
    checkpoint = path if is_file else path / _packed.FILE_NAME
    # A folder's checkpoint can also be written as a file, so it may have had either graph.
    graphs = [checkpoint.with_name(f"{checkpoint.stem}.{_graph_file.FILE_NAME}")]
    if checkpoint.name == _packed.FILE_NAME:
        graphs.insert(is_file, checkpoint.with_name(_graph_file.FILE_NAME))
    _replace(contents, checkpoint, graphs[0])
    for stale in graphs[1:] if contents.graph else graphs:
        if _graph_file.is_sealed(stale):
            stale.unlink(missing_ok=True)

    config = checkpoint.with_name(_CONFIG_NAME)
    if not config.exists() or config.read_bytes().startswith(_CONFIG_MARK.encode()):
        name = name or (path.stem if is_file else path.resolve().name)
        _files.replace(config, [_config(name, checkpoint.name, contents.tables).encode()])
    return checkpoint


def _replace(contents: Contents, checkpoint: Path, graph: Path) -> None:
    """Checks both files, and then moves the graph first: a server waits while their ids differ."""
    if contents.graph and os.path.lexists(graph) and not _graph_file.is_sealed(graph):
        raise ExportError(
            f"{graph} was not written by hotrow.export, or has been changed since, so it is not "
            "replaced; move it, or export to another place"
        )
    encoded = contents.checkpoint(graph.name)
    folder = checkpoint.parent
    _files.make_folder(folder)
    with ExitStack() as stack:

        def stage(data: Iterable[Bytes]) -> Path:
            _files.write(file := stack.enter_context(_files.staged(folder, Path.touch)), data)
            return file

        staged_checkpoint = stage(encoded)
        staged_graph = stage([contents.graph.data]) if contents.graph else None
        contents.check(staged_checkpoint, staged_graph)
        if staged_graph:
            staged_graph.replace(graph)
            _files.sync(folder)
        staged_checkpoint.replace(checkpoint)
    _files.sync(folder)


def _config(model: str, checkpoint: str, tables: Sequence[_packed.PackedTable]) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    precisions = {table.served_precision for table in tables}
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
