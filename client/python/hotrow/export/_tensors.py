"""Reads rows and id maps from the tensors in which PyTorch, TorchRec and FBGEMM keep them."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch

from hotrow._arrays import Array
from hotrow._packed import NO_KEY, ExportError, IdMap, PackedTable
from hotrow._rows import BITS, SCALE_BIAS_BYTES, RowFormat, Rows, round_up
from hotrow.export import _max_norm, _reasons

_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_ROW_ALIGNMENTS = (1, 2, 4, 8, 16)


class TensorLike(Protocol):
    """A tensor, or an object that reads a tensor's rows on demand."""

    @property
    def shape(self) -> torch.Size: ...
    @property
    def dtype(self) -> torch.dtype: ...
    def __getitem__(self, rows: slice, /) -> torch.Tensor: ...


def float_rows(
    weight: TensorLike, source: str, max_norm: float | None = None, norm_type: float = 2.0
) -> Rows:
    _check_present(weight, source)
    dtype = torch.float32 if weight.dtype == torch.float64 else weight.dtype
    if dtype not in _PRECISIONS:
        raise ExportError(f"{source}: a table of {dtype} cannot be served")
    form = RowFormat(_PRECISIONS[dtype], weight.shape[1])

    def read(rows: slice) -> Array:
        block = weight[rows]
        if max_norm is not None:
            block = _max_norm.shortened(block, max_norm, norm_type)
        return form.pack(_bytes(block.to(dtype)))

    return Rows(form, weight.shape[0], read)


def tbe_rows(
    weight: TensorLike,
    form: RowFormat,
    source: str,
    scale_bias: tuple[TensorLike, TensorLike] | None = None,
) -> Rows:
    """Reads rows from a TBE's bytes.

    An integer row starts with its scale and bias, unless `scale_bias` gives them separately.
    """
    weight = getattr(weight, "elem", weight)  # TorchRec's UInt4Tensor and UInt2Tensor wrap theirs.
    _check_present(weight, source)
    if scale_bias and not (
        form.is_integer and all(_is_column(each, weight.shape[0]) for each in scale_bias)
    ):
        raise ExportError(f"{source}: its scales and biases do not fit rows of {form.precision}")
    start = SCALE_BIAS_BYTES if form.is_integer and not scale_bias else 0
    end = start + form.value_bytes
    widths = [end] if scale_bias else [round_up(end, each) for each in _ROW_ALIGNMENTS]
    if form.dim * BITS[form.precision] % 8 or weight.shape[1] not in widths:
        raise ExportError(
            f"{source}: rows of {weight.shape[1]} bytes are not {form.dim} of {form.precision}"
        )

    def read(rows: slice) -> Array:
        block = _bytes(weight[rows])
        if scale_bias:
            return form.pack(block, np.hstack([_bytes(each[rows]) for each in scale_bias]))
        return form.pack(block[:, start:end], block[:, :start] if start else None)

    return Rows(form, weight.shape[0], read)


def with_sorted_keys(table: PackedTable, raw_ids: TensorLike, slots: TensorLike) -> PackedTable:
    """Adds the keys of TorchRec's MCHManagedCollisionModule: `raw_ids[i]` has row `slots[i]`."""
    raw, rows = raw_ids[:].numpy(force=True), slots[:].numpy(force=True)
    if raw.shape != rows.shape or not np.array_equal(np.sort(rows), np.arange(table.rows.count)):
        raise ExportError(
            f"{table.source}: its managed-collision module does not map each row once"
        )
    used = np.sort(raw[raw != NO_KEY])
    if (used == -1).any():
        raise ExportError(f"{table.source}: it has the key -1, which to the server is padding")
    if (used[1:] == used[:-1]).any():
        raise ExportError(f"{table.source}: its managed-collision module has a key twice")
    keys = np.empty(len(raw), "<i8")
    keys[rows] = raw
    return replace(table, id_map=IdMap("keys", keys), unknown_ids="last_row")


def with_remap(table: PackedTable, remap: torch.Tensor) -> PackedTable:
    """Adds a pruning map. `remap` has each original id's stored row, or -1 if it was pruned."""
    rows = remap.numpy(force=True).astype("<i8")
    if not -1 <= rows.min() <= rows.max() < table.rows.count:
        raise ExportError(f"{table.source}: its remap names rows outside its {table.rows.count}")
    unknown_ids = table.unknown_ids
    if unknown_ids == "first_row":  # FBGEMM takes an unknown id as 0, and then remaps that.
        unknown_ids = {0: "first_row", -1: "zero"}.get(int(rows[0]), "error")
    return replace(table, id_map=IdMap("remap", rows), unknown_ids=unknown_ids)


def why_unreadable(weight: TensorLike) -> str | None:
    """Returns why the tensor's values cannot be read here, or None if they can."""
    if getattr(weight, "is_meta", False):
        return "it is on the meta device, so it has no values"
    is_sharded = hasattr(weight, "device_mesh") or hasattr(weight, "local_shards")
    return _reasons.SHARDED if is_sharded else None


def _check_present(weight: TensorLike, source: str) -> None:
    if reason := why_unreadable(weight):
        raise ExportError(f"{source}: {reason}")


def _is_column(tensor: TensorLike, rows: int) -> bool:
    return tensor.dtype == torch.float16 and tensor.shape == (rows, 1)


def _bytes(block: torch.Tensor) -> Array:
    # Flatten first, because torch calls a single row or column contiguous whatever its strides.
    flat = block.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().reshape(len(block), -1)
