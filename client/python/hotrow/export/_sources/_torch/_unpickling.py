"""Loads what torch.save wrote, without importing or calling anything that the file names.

torch's own `weights_only` refuses a whole file for one object that it does not know. Here, every
class and function in the file is replaced by one that only records its arguments. Tensors are made
afterwards from those records, and from the storages that torch.load has read.
"""

import io
import pickle
import tarfile
import types
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, ClassVar, Literal, Self

import numpy as np
import torch

from hotrow._packed import ExportError

_PLAIN_TENSORS = ("torch.Tensor", "torch.nn.parameter.Parameter", "torch.nn.parameter.Buffer")
_PACKED_TENSORS = ("torchrec.tensor_types.UInt4Tensor", "torchrec.tensor_types.UInt2Tensor")
_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")


class Record:
    """Stands for what the class or function `name` would have made of `arguments` and `state`."""

    name: ClassVar[str] = ""
    # torch.load asks these of the classes of an untyped storage, and of a module in an old file.
    dtype = torch.uint8
    dump_patches = False

    arguments: tuple[Any, ...]
    state: Any = None
    entries: dict[object, object]  # If it is a kind of dict.

    def __new__(cls, *arguments: object, **_: object) -> Self:
        self = super().__new__(cls)
        self.arguments, self.entries = arguments, {}
        return self

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def __call__(self, *arguments: object) -> "Record":
        return type(self)(*arguments)

    def extend(self, items: Iterable[object]) -> None:
        self.entries.update(enumerate(items, len(self.entries)))

    def add(self, item: object) -> None:
        self.extend([item])

    append = add


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("Record", (Record,), {"name": f"{module}.{name}"})


def _unpickle(file: IO[bytes], **options: str) -> object:
    return _Unpickler(file, encoding=options["encoding"]).load()


_PICKLE = types.SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=_unpickle)


def load(source: Path | io.BytesIO, what: str) -> object:
    """A file's storages are memory-mapped, unless it is older than torch 1.6."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source.getvalue()) as file:
        is_archive = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        try:
            (_check_archive if is_archive else _check_old_format)(file, what)
            with warnings.catch_warnings(action="ignore"):
                return torch.load(
                    source,
                    map_location="cpu",
                    pickle_module=_PICKLE,
                    weights_only=False,
                    mmap=is_archive and isinstance(source, Path),
                )
        except ExportError:
            raise
        except Exception as error:  # A damaged file can raise nearly anything.
            reason = str(error).strip().partition("\n")[0][:200]
            raise ExportError(f"{what} is damaged or cut short: {reason}") from error


def _check_archive(file: IO[bytes], what: str) -> None:
    """torch.load would hand TorchScript to a loader that runs it."""
    if any(name.lower().endswith("constants.pkl") for name in zipfile.ZipFile(file).namelist()):
        raise ExportError(
            f"{what} is TorchScript, which is code; save torch.jit.load(PATH).state_dict() in its "
            "place"
        )


def _check_old_format(file: IO[bytes], what: str) -> None:
    """torch.load would unpack a tar archive."""
    if tarfile.is_tarfile(file) or _OLD_FORMAT_MAGIC not in file.read(32):
        raise ExportError(
            f"{what} is a pickle that was not written by torch.save; if you trust it, load it "
            "yourself, and pass its arrays to hotrow.export as hotrow.Tables"
        )


def class_of(record: Record) -> str:
    """A subclass of Tensor is saved as a call of a function that is given the class."""
    is_subclass = record.name.startswith("torch._tensor._rebuild_from_type")
    return str(record.arguments[1].name if is_subclass else record.name)


def as_tensor(record: Record) -> torch.Tensor | None:
    """Returns None for any other object, and for a tensor that is not simply its values."""
    arguments = record.arguments
    if record.name.startswith("torch._tensor._rebuild_from_type"):
        function, kind, inner, attributes = arguments
        if kind.name in _PACKED_TENSORS:  # They only wrap bytes.
            return as_tensor(attributes["elem"])
        return as_tensor(function(*inner)) if kind.name in _PLAIN_TENSORS else None
    match record.name.removeprefix("torch._utils._rebuild_"):
        case "parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor":
            return as_tensor(arguments[0])
        # A last argument, which few tensors have, says that the values are to be negated.
        case "tensor" | "tensor_v2" if not any(arguments[6:]):
            dtype = arguments[0].dtype
        case "tensor_v3" if not any(arguments[7:]):
            dtype = vars(torch)[arguments[6].name.removeprefix("torch.")]
        case _:
            return None
    storage, offset, shape, strides, *_ = arguments
    values = torch.empty(0, dtype=dtype).set_(storage._untyped_storage)
    return values.as_strided(shape, strides, offset)


def as_plain(value: object) -> object:
    """Returns the range, or NumPy's number or array, that a record stands for, or else `value`."""
    if not isinstance(value, Record):
        return value
    package, function = value.name.partition(".")[0], value.name.rpartition(".")[2]
    order: Literal["C", "F"]
    match package, function:
        case ("builtins" | "__builtin__", "range" | "xrange"):
            return range(*value.arguments)
        case "numpy", "scalar":
            (kind, data), shape, order = value.arguments, (), "C"
        case "numpy", "_reconstruct" if len(value.state) == 5:  # A masked array has more.
            _, shape, kind, is_column_major, data = value.state
            order = "F" if is_column_major else "C"
        case "numpy", "_frombuffer" if len(value.arguments) == 4:
            data, kind, shape, order = value.arguments
        case _:
            return value
    if isinstance(data, list):  # An array of objects.
        return data
    if kind.name != "numpy.dtype" or str(kind.arguments[0])[0] not in "fiuSU":
        return value
    if isinstance(data, Record):  # Pickle's default protocol for torch has no bytes, only text.
        data = data.arguments[0].encode("latin-1") if data.arguments else b""
    array = np.ndarray(shape, kind.state[1] + kind.arguments[0], data, order=order)
    return array if shape else array.item()
