"""Writes files atomically and durably: a file appears complete, and then survives a crash."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hotrow._wire import Bytes

# Validates a file that has been written, and raises if it must not be used.
Check = Callable[[Path], None]


def sync(path: Path) -> None:
    """Flushes a file's contents, or a folder's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Creates a folder and any missing parents, and flushes them to disk."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


@contextmanager
def staged(folder: Path, contents: Iterable[Bytes], check: Check | None = None) -> Iterator[Path]:
    """Writes a temporary file that the server ignores, and yields it to be renamed or linked."""
    make_folder(folder)
    path = folder / f".hotrow-{secrets.token_hex(8)}.tmp"
    try:
        # tempfile is not used, because a server that runs as another user could not read its files.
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
    """Replaces a file atomically. A reader that has the old file open keeps its contents."""
    with staged(path.parent, contents, check) as file:
        file.replace(path)
