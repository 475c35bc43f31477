"""Writes files atomically and durably: a file appears complete, and then survives a crash.

It is first *staged* under a hidden name, which servers ignore. Its writer holds a lock on it, so
that others can tell when it has been abandoned. tables/updates/staged_folder.h does the same.
"""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from hotrow._wire import Bytes

# A lock may not reach other machines, so their files are abandoned only once they are this old.
_ABANDONED_AFTER_SECONDS = 3600


def sync(path: Path) -> None:
    """Flushes a file's contents, or a folder's entries, to disk."""
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def make_folder(folder: Path) -> None:
    """Creates a folder and any missing parents, and flushes them to disk."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def write(path: Path, contents: Iterable[Bytes]) -> None:
    """Writes a file in place, and flushes it to disk."""
    with path.open("wb") as file:
        file.writelines(contents)
    sync(path)


@contextmanager
def staged(folder: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    """Yields an empty file or folder, made by `create`, to be filled and then renamed or linked."""
    remove_abandoned(folder)
    while True:  # Until it is locked, another writer may take it for abandoned and remove it.
        # tempfile is not used, because a server that runs as another user could not read its files.
        create(path := folder / f"{_local_prefix()}{secrets.token_hex(8)}.tmp")
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if path.exists():
                yield path
                return
        finally:
            _remove(path)
            os.close(descriptor)


def replace(path: Path, contents: Iterable[Bytes]) -> None:
    """Replaces a file atomically. A reader that has the old file open keeps its contents."""
    make_folder(path.parent)
    with staged(path.parent, Path.touch) as file:
        write(file, contents)
        file.replace(path)
    sync(path.parent)


def remove_abandoned(folder: Path) -> None:
    """Removes whatever writers that were killed had staged in the folder."""
    for path in folder.glob(".hotrow-*.tmp"):
        with suppress(OSError), _opened(path) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_dead = path.name.startswith(_local_prefix())
            except BlockingIOError:
                continue
            except OSError:
                is_dead = False
            written = max(each.stat().st_mtime for each in (path, *path.glob("*")))
            if is_dead or time.time() - written > _ABANDONED_AFTER_SECONDS:
                _remove(path)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@cache
def _local_prefix() -> str:
    """How the names of the files that are staged under this running kernel begin."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f".hotrow-{boot.read_text()[:8] if boot.exists() else secrets.token_hex(4)}-"
