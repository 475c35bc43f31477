"""The digests of files and of sequences, as docs/formats.md defines them."""

import struct
from collections.abc import Iterable, Iterator
from functools import partial

from xxhash import xxh3_64_intdigest as xxh3

from hotrow._publish._storage import Location
from hotrow._wire import Bytes

BLOCK_BYTES = 16 << 10


class FileDigest:
    """The size and digest of the bytes that have passed through `tee`."""

    def __init__(self) -> None:
        self.size = 0
        self._sum = 0
        self._blocks = 0
        self._rest = b""  # The start of a block.

    def tee(self, contents: Iterable[Bytes]) -> Iterator[Bytes]:
        for chunk in contents:
            view = memoryview(chunk)
            self.size += len(view)
            missing = -len(self._rest) % BLOCK_BYTES
            self._rest, view = self._rest + view[:missing], view[missing:]
            if len(self._rest) == BLOCK_BYTES:
                self._add(self._rest)
                self._rest = b""
            whole = len(view) - len(view) % BLOCK_BYTES
            for start in range(0, whole, BLOCK_BYTES):
                self._add(view[start : start + BLOCK_BYTES])
            self._rest += view[whole:]
            yield chunk

    @property
    def value(self) -> int:
        return (self._sum + (xxh3(self._rest, self._blocks) if self._rest else 0)) % 2**64

    def _add(self, block: Bytes) -> None:
        self._sum += xxh3(block, self._blocks)
        self._blocks += 1


def contents_of(path: Location) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 4 << 20), b"")


def of_file(path: Location) -> int:
    digest = FileDigest()
    for _ in digest.tee(contents_of(path)):
        pass
    return digest.value


def with_first_block(digest: int, old: bytes, new: bytes) -> int:
    """Returns what a file's digest becomes when its first block is replaced."""
    return (digest - xxh3(old) + xxh3(new)) % 2**64


def combine(*digests: int) -> int:
    return xxh3(struct.pack(f"<{len(digests)}Q", *digests))


def as_text(digest: int) -> str:
    return f"{digest:016x}"
