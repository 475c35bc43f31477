"""Where versions and deltas are kept: a local folder, or a folder in a bucket.

Both are read as `pathlib.Path` is. They differ in how a finished file gets a name that no other
writer can take, which a `Draft` hides.
"""

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

from hotrow import _files
from hotrow._publish._storage import _bucket, _local
from hotrow._publish._storage._bucket_path import BucketPath

Location = Path | BucketPath

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+:/|(s3|gs|az):)", re.IGNORECASE)
_READS_AT_ONCE = 32


class Draft(Protocol):
    """A local file or folder, which no server sees, to be filled and then published."""

    @property
    def path(self) -> Path: ...

    def claim(self, name: str) -> bool:
        """Gives it this name, unless that is taken. A file is then published."""


class FolderDraft(Draft, Protocol):
    def finish(self, last: str) -> None:
        """Publishes the files under the claimed name. `last` appears no sooner than the others."""


def is_url(place: object) -> bool:
    return bool(_URL.match(str(place)))


def locate(folder: str | os.PathLike[str]) -> Location:
    return BucketPath.parse(str(folder)) if is_url(folder) else Path(folder)


def draft_file(folder: Location, size: int) -> AbstractContextManager[Draft]:
    """Starts a file for the folder, which will have about `size` bytes."""
    if isinstance(folder, Path):
        return _local.draft_file(folder)
    return _bucket.draft_file(folder, size)


def draft_folder(parent: Location) -> AbstractContextManager[FolderDraft]:
    if isinstance(parent, Path):
        return _local.draft_folder(parent)
    return _bucket.draft_folder(parent)


def touch(file: Location) -> None:
    """Makes an empty file that survives a crash, if it is not there already."""
    if isinstance(file, Path):
        os.close(os.open(file, os.O_RDONLY | os.O_CREAT, 0o666))  # It may be another user's.
        _files.sync(file.parent)
    else:
        file.write_bytes(b"")


def read_each(
    folder: Location, read: Callable[[_Item], _Result], items: Iterable[_Item]
) -> list[_Result]:
    """Calls a function that reads from the folder for each item: many at once, in a bucket."""
    if isinstance(folder, Path):
        return list(map(read, items))
    with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
        return list(threads.map(read, items))
