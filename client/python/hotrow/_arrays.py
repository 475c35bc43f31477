"""Converts lists, NumPy arrays and torch tensors to validated arrays of hotrow's types.

In each function, `what` names the values in an error message.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def as_array(values: Any, what: str) -> Array:  # noqa: ANN401
    # If torch has not been imported, `values` cannot be a tensor.
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{what} are not a regular array") from error


def as_ids(values: Any, what: str) -> Array:  # noqa: ANN401
    """Returns ids as uint64 if they have that type or one is 2^63 or more, else as int64."""
    array = as_array(values, what)
    # NumPy makes floats of a list that has both signed and unsigned numbers.
    promoted = array.dtype == np.float64 and isinstance(values, list | tuple)
    if promoted and values and all(isinstance(value, int | np.integer) for value in values):
        return _of_one_type(list(map(int, values)), what)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers of at most 64 bits, not {array.dtype.name}")
    is_unsigned = array.dtype.kind == "u" and array.itemsize == 8
    return array.astype("<u8" if is_unsigned else "<i8", copy=False)


def join_ids(arrays: Sequence[Array], what: str) -> Array:
    """Concatenates arrays that `as_ids` returned, in a type that holds all of their ids."""
    if len({array.dtype for array in arrays}) > 1:
        return _of_one_type([value for array in arrays for value in array.tolist()], what)
    return np.concatenate(arrays)


def _of_one_type(ids: list[int], what: str) -> Array:
    if max(ids, default=0) < 2**63:
        return np.array(ids, "<i8")
    if min(ids) < 0:
        raise ValueError(
            f"{what} have both {min(ids)} and {max(ids)}, which fit no one type; leave the padding "
            "out, or give keys as an int64 array"
        )
    return np.array(ids, "<u8")


def as_lengths(values: object, what: str) -> Array:
    array = as_ids(values, what)
    # Read as unsigned, a negative number is too large, so one pass finds both faults.
    if array.size and array.view("<u8").max() >= 2**32:
        raise ValueError(f"{what} must be from 0 to 2^32 - 1, not {array.min()} to {array.max()}")
    return array.astype("<u4")


def as_floats(values: object, what: str) -> Array:
    array = as_array(values, what)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{what} must be numbers, not {array.dtype.name}")
    return array.astype("<f4", copy=False)


def bytes_of(array: Array) -> memoryview:
    """Returns the array's bytes in row-major order, copying only if they are in another order."""
    return array.ravel().view(np.uint8).data
