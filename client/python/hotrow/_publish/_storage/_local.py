"""Publishes in a local folder: a draft is written there under a hidden name, and then renamed."""

import ctypes
import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hotrow import _files

# The ways in which file systems say that they have no hard links.
_NO_LINKS = (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1


@dataclass(frozen=True)
class _File:
    path: Path

    def claim(self, name: str) -> bool:
        _files.sync(self.path)
        try:
            _add_name(self.path, self.path.with_name(name))
        except FileExistsError:
            # NFS can report this of a link that it has made.
            if self.path.stat().st_nlink == 1:
                return False
        _files.sync(self.path.parent)
        return True


@dataclass(frozen=True)
class _Folder:
    path: Path

    def claim(self, name: str) -> bool:
        # Renaming would replace an empty folder, which someone is about to fill.
        if (target := self.path.with_name(name)).exists():
            return False
        _files.sync(self.path)
        try:
            self.path.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return False
        return True

    def finish(self, last: str) -> None:
        """The rename has published all of the files at once."""


@contextmanager
def draft_file(folder: Path) -> Iterator[_File]:
    _files.make_folder(folder)
    with _files.staged(folder, Path.touch) as path:
        yield _File(path)


@contextmanager
def draft_folder(parent: Path) -> Iterator[_Folder]:
    _files.make_folder(parent)
    with _files.staged(parent, Path.mkdir) as path:
        yield _Folder(path)


def _add_name(file: Path, target: Path) -> None:
    """Links or moves a file to `target`, or raises a FileExistsError."""
    try:
        os.link(file, target)
        return
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
    # The kernel checks that the name is free. On SMB, it takes the lock to stop other machines.
    with file.with_name(".hotrow-lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        code = _rename_without_replacing(file, target)
    if code in (errno.EINVAL, *_NO_LINKS):
        raise OSError(
            f"{target.parent} has neither hard links nor a rename that refuses to replace a file, "
            "so one writer could overwrite another's delta; if it is a mounted bucket, publish to "
            "the bucket's URL"
        )
    if code:
        raise OSError(code, os.strerror(code), str(target))


def _rename_without_replacing(file: Path, target: Path) -> int:
    """Returns 0 or an errno."""
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None:
        return errno.ENOSYS
    failed = rename(_AT_FDCWD, bytes(file), _AT_FDCWD, bytes(target), _RENAME_NOREPLACE)
    return ctypes.get_errno() if failed else 0
