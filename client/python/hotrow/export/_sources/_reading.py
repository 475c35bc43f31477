"""What the readers of all formats have in common."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hotrow import _packed
from hotrow._packed import ExportError
from hotrow.export._options import Stated, TableOptions, options_for
from hotrow.export._table import Table, read_table

_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Request:
    """What the command's flags say about the source."""

    chosen: Sequence[str] | None  # The tables to export, or None for all that are found.
    stated: Stated
    ignored: Sequence[str]
    root: str  # The part of a training checkpoint to take the tables from.
    vectors: Sequence[str]  # The columns of a Parquet file that make its table.

    def wants(self, table: str, by_default: bool = True) -> bool:
        if self.chosen:
            return table in self.chosen
        return table in self.stated or (by_default and not self.ignores(table))

    def ignores(self, key: str) -> bool:
        return any(key == name or key.startswith(f"{name}.") for name in self.ignored)

    def options(self, table: str) -> TableOptions:
        return options_for(table, self.stated)

    def table(self, name: str, found: Table) -> _packed.Table:
        """Returns a table that was found, with the settings that the flags give it."""
        return self.options(name).applied_to(read_table(name, found))


@dataclass(frozen=True)
class Found:
    tables: list[_packed.Table]
    left_out: list[str] = field(default_factory=list)  # The matrices that a flag could add.
    notes: list[str] = field(default_factory=list)  # Lines about whatever else was passed over.


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Gives the file's name to whatever its library raises about it."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ExportError(
                f"{path} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
            )
    unreadable: tuple[type[Exception], ...] = (ValueError, OSError, *errors)
    try:
        yield
    except ExportError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ExportError(f"{path} is damaged or cut short: {error}") from error
    except unreadable as error:
        raise ExportError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


def table_name(path: Path) -> str:
    """Returns the name of the table in a file that does not name it."""
    return Path(path.resolve().name if path.is_dir() else path.name.removesuffix(".gz")).stem


def words_of(name: str) -> list[str]:
    """Splits a name such as `item_id`, `itemId` or `item.ID` into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|\d+", name)]


def is_named_as_ids(name: str) -> bool:
    return words_of(name)[-1:] in (["id"], ["ids"], ["key"], ["keys"])


def passed_over(names: Sequence[str]) -> list[str]:
    """Returns a note of things that are not tables, if there are any."""
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return [f"Passed over: {', '.join(map(repr, names[:10]))}{more}"] if names else []
