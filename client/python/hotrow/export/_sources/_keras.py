"""Makes tables of the Embedding layers of a saved Keras model."""

import shlex
from collections.abc import Sequence

import h5py
import numpy as np

from hotrow._packed import ExportError, distinct_names
from hotrow.export._sources._keras_layers import EMBEDDING, VOCABULARY, Layer
from hotrow.export._sources._reading import Found, Request
from hotrow.export._sources._streams import BLOCK_BYTES, Stream
from hotrow.export._table import HASH_THEM, Matrix, Table, is_matrix_of_floats

_ID_MAPS = {
    *("integerlookup", "stringlookup", "textvectorization", "hashing", "hashedcrossing"),
    VOCABULARY,
}


def read_layers(layers: Sequence[Layer], request: Request) -> Found:
    for layer in layers:
        if layer.kind in _ID_MAPS and not request.ignores(layer.name):
            raise ExportError(
                f"layer {layer.name!r} maps raw ids to rows, and the file does not show for which "
                "tables; export the live layers with hotrow.Table(vectors, ids=vocabulary), or "
                f"pass --ignore {shlex.quote(layer.name)} if requests will send the rows' numbers"
                + ("" if layer.kind == "integerlookup" else f". For strings: {HASH_THEM}")
            )
    matrices = [each for each in layers if each.weights and len(each.weights[0].shape) == 2]
    names = distinct_names([each.name for each in matrices], [each.path for each in matrices])
    found = Found([])
    for name, layer in zip(names, matrices, strict=True):
        if request.wants(name, by_default=layer.kind == EMBEDDING):
            found.tables.append(request.table(name, _as_table(name, layer, request)))
        else:
            found.left_out.append(name)
    if any(layer.is_numbered for layer in matrices):
        found.notes.append(
            "The file does not give the layers' names, so they are numbered in the order of "
            "model.layers; --features TABLE=NAME names a table's input"
        )
    return found


def _as_table(name: str, layer: Layer, request: Request) -> Table:
    options = request.options(name)
    if options.ids:
        raise ExportError(
            "--ids does not apply to a Keras model; use hotrow.Table(vectors, ids=...)"
        )
    matrix = _matrix_of(layer.weights[0])
    if len(layer.weights) > 1 or not is_matrix_of_floats(matrix):
        raise ExportError(
            f"layer {name!r} has more than a matrix of floats, as it would if it were quantised or "
            "had LoRA weights; export the live layer's answers with hotrow.Table"
        )
    if layer.kind != EMBEDDING and options.pooling is None:
        raise ExportError(
            f"layer {name!r} is not Keras's own Embedding, so the file does not say what it does; "
            f"if it gives the row of each id, pass --pooling {shlex.quote(f'{name}=none')}"
        )
    return Table(matrix, pooling="none")


def _matrix_of(weight: h5py.Dataset) -> Matrix:
    """HDF5 has no bfloat16, so Keras saves its bits, which are the upper half of a float32's."""
    if weight.attrs.get("dtype") != "bfloat16":
        matrix: Matrix = weight
        return matrix
    step = max(1, BLOCK_BYTES // (4 * weight.shape[1]))
    blocks = (weight[at : at + step].view("<u2") for at in range(0, len(weight), step))
    widened = ((each.astype("<u4") << 16).view("<f4") for each in blocks)
    return Stream(weight.shape, np.dtype("<f4"), lambda: widened)
