"""Files that appear whole or not at all, and survive a crash once they have appeared."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hotrow._wire import Bytes

# Reads a file that has been written, and raises if it is not to be used.
Check = Callable[[Path], None]


def sync(path: Path) -> None:
    """Puts a file's contents, or a folder's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """With any missing parents."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


@contextmanager
def staged(folder: Path, contents: Iterable[Bytes], check: Check | None = None) -> Iterator[Path]:
    """Gives a whole file, under a name that the server ignores, to be renamed or linked."""
    make_folder(folder)
    path = folder / f".hotrow-{secrets.token_hex(8)}.tmp"
    try:
        # Not tempfile's, which a server that runs as another user could not read.
        with path.open("xb") as file:
            file.writelines(contents)
        if check:
            check(path)
        sync(path)
        yield path
    finally:
        path.unlink(missing_ok=True)
    sync(folder)


def replace(path: Path, contents: Iterable[Bytes], check: Check | None = None) -> None:
    """A reader that has the old file open keeps it."""
    with staged(path.parent, contents, check) as file:
        file.replace(path)
