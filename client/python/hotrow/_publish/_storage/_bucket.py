"""Publishes in a bucket: a draft is written to a temporary folder, and then uploaded.

A bucket cannot rename, but it can create an object on the condition that there is none of that
name. A file is published by one such write. A folder is claimed by one, of a hidden file in it.
"""

import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from hotrow import _files
from hotrow._publish._storage._bucket_path import BucketPath

_CLAIM = ".hotrow-claim"
_MAX_FILE_BYTES = 5_000_000_000  # S3 takes 5 GiB in one request, and Azure 5,000 MiB.
_COMPARED_BYTES = 16 << 10  # This much of a delta has its seal, and so the digest of the rest.
_ATTEMPTS = 8


@dataclass(frozen=True)
class _File:
    path: Path
    folder: BucketPath

    def claim(self, name: str) -> bool:
        return _create(self.folder / name, self.path.read_bytes())


@dataclass
class _Folder:
    path: Path
    parent: BucketPath
    name: str = ""
    token: bytes = field(default_factory=lambda: secrets.token_hex(16).encode())

    def claim(self, name: str) -> bool:
        self.name = name
        folder = self.parent / name
        # A version that was copied into the bucket has no claim.
        return not folder.iterdir() and _create(folder / _CLAIM, self.token)

    def finish(self, last: str) -> None:
        folder = self.parent / self.name
        for file in sorted(self.path.iterdir()):
            if file.name != last:
                (folder / file.name).upload(file)
        is_ours = _holds(folder / _CLAIM, self.token)
        if not is_ours or not _create(folder / last, (self.path / last).read_bytes()):
            raise OSError(f"{folder} was removed or replaced while it was uploaded; publish again")


@contextmanager
def draft_file(folder: BucketPath, size: int) -> Iterator[_File]:
    if size > _MAX_FILE_BYTES:
        raise ValueError(
            f"a bucket takes a delta of at most {_MAX_FILE_BYTES:,} bytes, not {size:,}; publish "
            "its rows as several deltas, or as a version"
        )
    _check_conditional_writes(folder)
    with _files.staged(Path(tempfile.gettempdir()), partial(Path.touch, mode=0o600)) as path:
        yield _File(path, folder)


@contextmanager
def draft_folder(parent: BucketPath) -> Iterator[_Folder]:
    _check_conditional_writes(parent)
    with _files.staged(Path(tempfile.gettempdir()), partial(Path.mkdir, mode=0o700)) as path:
        yield _Folder(path, parent)


def _create(file: BucketPath, data: bytes) -> bool:
    """Writes a file unless there is one. Returns whether the file holds this data."""
    for attempt in range(_ATTEMPTS):
        try:
            file.create(data)
            return True
        except FileExistsError:
            # A write whose reply was lost is sent again, and then conflicts with itself. S3 also
            # reports a conflict with a write that is under way, which may yet fail.
            if (is_ours := _holds(file, data)) is not None:
                return is_ours
        except OSError:
            with suppress(OSError):
                if _holds(file, data):
                    return True
            raise
        time.sleep(0.05 * 2**attempt)
    raise OSError(f"{file}: the store refuses to create it, although it has no such file")


def _holds(file: BucketPath, data: bytes) -> bool | None:
    """Returns whether the file begins as the data does, or None if there is no such file."""
    try:
        with file.open("rb") as opened:
            return opened.read(_COMPARED_BYTES) == data[:_COMPARED_BYTES]
    except FileNotFoundError:
        return None


@cache
def _check_conditional_writes(folder: BucketPath) -> None:
    """Some stores that imitate S3 ignore the condition, and overwrite."""
    probe = folder / f".hotrow-probe-{secrets.token_hex(8)}"
    probe.write_bytes(b"first")
    try:
        probe.create(b"second")
    except FileExistsError:
        return
    finally:
        probe.unlink(missing_ok=True)
    raise OSError(
        f"{folder}: the store ignores conditional writes (If-None-Match), so one writer could "
        "overwrite another's work; use a store that has them"
    )
