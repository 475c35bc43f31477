"""A file or folder in a bucket, with those methods of `pathlib.Path` that publishing needs."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from hotrow._publish._storage._connection import Connection

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from obstore import ObjectMeta

_READ_AHEAD_BYTES = 16 << 10
_PART_BYTES = 16 << 20
_MAX_PARTS = 10_000  # In one upload to S3 or GCS.
_PARTS_AT_ONCE = 8


class Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_ino: str | None  # The ETag, which changes when the object is replaced.

    @classmethod
    def of(cls, meta: "ObjectMeta") -> Self:
        written = int(meta["last_modified"].timestamp() * 1e9)
        return cls(meta["size"], written, written, meta["e_tag"])


@dataclass(unsafe_hash=True)
class BucketPath:
    """Like an `os.DirEntry`, it remembers what a listing or its first `stat` said of it."""

    connection: Connection
    key: str
    _stat: Stat | None = field(default=None, compare=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """No message repeats the URL, which may hold a secret."""
        scheme, _, rest = url.strip().partition(":")
        if scheme.lower() not in ("s3", "gs", "az"):
            raise ValueError(
                f"cannot publish to a URL that begins with {scheme}:; give a local path, or a URL "
                "that begins with s3://, gs:// or az://"
            )
        # A URL that has been through Path has one slash left of its two.
        match = re.fullmatch(r"//?([\w.-]+)(/[^?#]*)?", rest, re.ASCII)
        parts = [part for part in ((match and match[2]) or "").split("/") if part]
        if not match or {".", ".."} & set(parts):
            raise ValueError(
                f"a bucket's URL has the form {scheme}://BUCKET/FOLDER, with no user, port, query "
                "or `..`; give credentials and the endpoint in the environment"
            )
        return cls(Connection.to(f"{scheme.lower()}://{match[1]}"), "/".join(parts))

    def __str__(self) -> str:
        return f"{self.connection.url}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.connection, f"{self.key}/{name}".lstrip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    def is_dir(self) -> bool:
        """A bucket has no empty folders, so one that has nothing in it is not missing."""
        return True

    def iterdir(self) -> list["BucketPath"]:
        found = self.connection.call(self, lambda store: store.list_with_delimiter(self.key))
        entries = [BucketPath(self.connection, key) for key in found["common_prefixes"]]
        # Some tools stand for a folder with an empty object of its own name.
        files = [meta for meta in found["objects"] if meta["path"] != self.key]
        return entries + [
            BucketPath(self.connection, meta["path"], Stat.of(meta)) for meta in files
        ]

    def stat(self) -> Stat:
        if self._stat is None:
            self._stat = Stat.of(self.connection.call(self, lambda store: store.head(self.key)))
        return self._stat

    def is_file(self) -> bool:
        try:
            self.stat()
        except FileNotFoundError:
            return False
        return True

    def open(self, mode: Literal["rb"]) -> "io.BufferedReader[_Ranges]":
        return io.BufferedReader(_Ranges(self), _READ_AHEAD_BYTES)

    def read_bytes(self) -> bytes:
        return bytes(self.connection.call(self, lambda store: store.get(self.key).bytes()))

    def write_bytes(self, data: bytes) -> None:
        self.connection.call(self, lambda store: store.put(self.key, data))

    def create(self, data: bytes) -> None:
        """Writes it in one request, or raises a FileExistsError."""
        self.connection.call(
            self, lambda store: store.put(self.key, data, mode="create"), len(data)
        )

    def upload(self, file: Path) -> None:
        """Copies a local file of any size, of which a few parts are in memory at a time."""
        size = file.stat().st_size
        part = max(_PART_BYTES, size // _MAX_PARTS + 1)
        self.connection.call(
            self,
            lambda store: store.put(
                self.key, file, chunk_size=part, max_concurrency=_PARTS_AT_ONCE
            ),
            min(size, part * _PARTS_AT_ONCE),
        )

    def unlink(self, missing_ok: Literal[True]) -> None:
        """Writers remove only litter, so they need no permission to delete."""
        with suppress(OSError):
            self.connection.call(self, lambda store: store.delete(self.key))


class _Ranges(io.RawIOBase):
    """Reads an object with a request for each range."""

    def __init__(self, path: BucketPath) -> None:
        self._path = path
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._path.stat().st_size
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        path, view, start = self._path, memoryview(buffer), self._position
        end = min(start + len(view), path.stat().st_size)
        if end <= start:
            return 0
        data = path.connection.call(
            path, lambda store: store.get_range(path.key, start=start, end=end), end - start
        )
        view[: len(data)] = memoryview(data)
        self._position += len(data)
        return len(data)
