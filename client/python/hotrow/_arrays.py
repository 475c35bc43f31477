"""Converts lists, NumPy arrays and torch tensors to validated arrays of hotrow's types.

In each function, `what` names the values in an error message.
"""

import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

Array = NDArray[Any]

# The types that a dense input keeps, with their names.
_DENSE_TYPES = {np.dtype(code): np.dtype(code).name for code in ("<f4", "<f2", "<i8", "<i4", "?")}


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


def as_dense(values: Any, what: str) -> tuple[Array, str]:  # noqa: ANN401
    """Returns values in a type that a request can carry, and its name. bfloat16 is given as bits.

    Wider floats become float32, and integers other than int32 become int64.
    """
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(values, torch.Tensor) and values.dtype == torch.bfloat16:
            return values.view(torch.int16).numpy(force=True), "bfloat16"
        array = as_array(values, what)
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{what} cannot be read as an array: {error}") from error
    if name := _DENSE_TYPES.get(array.dtype):
        return array, name
    if array.dtype.name == "bfloat16":  # JAX and TensorFlow add this type to NumPy.
        return array.view("<u2"), "bfloat16"
    array = _converted(array, what)
    return array, _DENSE_TYPES[array.dtype]


def _converted(array: Array, what: str) -> Array:
    if (swapped := array.dtype.newbyteorder("<")) in _DENSE_TYPES:
        return array.astype(swapped)
    if array.dtype.kind in "iu":
        if array.itemsize == 8 and array.size and (largest := int(array.max())) >= 2**63:
            raise TypeError(f"{what} include {largest}, which int64 cannot hold")
        return array.astype("<i8")
    if array.dtype.kind != "f":
        raise TypeError(f"{what} must be floats, bools or 64-bit integers, not {array.dtype.name}")
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype("<f4")
    except FloatingPointError:
        raise TypeError(f"{what} include a number that is too large for float32") from None


def bytes_of(array: Array) -> memoryview:
    """Returns the array's bytes in row-major order, copying only if they are in another order."""
    return array.ravel().view(np.uint8).data


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Reads up to an array's data. Returns its shape, whether it is column-major, and its type."""
    is_first_format = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_format else npy.read_array_header_2_0)(file)
