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

# The words that say what an array or a column is, and not whose it is.
_KIND_WORDS = {"id", "key", "emb", "embedding", "factor", "feature", "vec", "vector", "weight"}


@dataclass(frozen=True)
class Request:
    """What the command's flags say about the source."""

    chosen: Sequence[str] | None  # The tables to export, or None for all that are found.
    stated: Stated
    ignored: Sequence[str]
    root: str  # The part of a training checkpoint to take the tables from.
    vectors: Sequence[str]  # The columns of a Parquet file that make its table.
    matched: set[str] = field(default_factory=set)  # Those of `ignored` that a source has had.

    def wants(self, table: str, by_default: bool = True) -> bool:
        by_default &= not self.ignores(table)
        return table in self.chosen if self.chosen else table in self.stated or by_default

    def ignores(self, *keys: str) -> bool:
        """Returns whether a flag names any of the keys of one thing, or something around it."""
        names = {name for name in self.ignored for key in keys if f"{key}.".startswith(f"{name}.")}
        self.matched.update(names)
        return bool(names)

    def options(self, table: str) -> TableOptions:
        return options_for(table, self.stated)

    def table(self, name: str, found: Table) -> _packed.PackedTable:
        """Returns a table that was found, with the settings that the flags give it."""
        return self.options(name).applied_to(read_table(name, found))


@dataclass(frozen=True)
class Found:
    tables: list[_packed.PackedTable]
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
    stem = Path(path.resolve().name if path.is_dir() else path.name.removesuffix(".gz")).stem
    return re.sub(r"(?<=.)\.(snappy|zstd|gz|gzip|lz4|brotli)$", "", stem)


def words_of(name: str) -> list[str]:
    """Splits a name such as `item_id`, `itemId` or `item.ID` into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|\d+", name)]


def is_named_as_ids(name: str) -> bool:
    """A name such as `item_to_id` is that of a map, which is in another order than the rows."""
    *others, last = "", *words_of(name)
    return last in ("id", "ids", "key", "keys") and others[-1:] not in (["to"], ["2"])


def owner_of(name: str) -> list[str]:
    """Returns ["user"] for both `user_ids` and `userFactors`."""
    return [word for each in words_of(name) if (word := each.removesuffix("s")) not in _KIND_WORDS]


def ids_from(table: str, name: str | None) -> list[str]:
    """Returns a note of where a table's ids were found, if it has any."""
    return [f"Ids of {table!r}: {name!r}"] if name else []


def passed_over(names: Sequence[str]) -> list[str]:
    """Returns a note of things that are not tables, if there are any."""
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return [f"Passed over: {', '.join(map(repr, names[:10]))}{more}"] if names else []
