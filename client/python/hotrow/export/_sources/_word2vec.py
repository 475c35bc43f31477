"""Reads the files of word2vec, fastText and GloVe, whose words must be integer ids.

Each line of text has a word and its numbers. word2vec's first line gives the number of words and of
dimensions. In its binary form, a word's numbers are float32 bytes.
"""

import array
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hotrow._arrays import Array
from hotrow._packed import ExportError
from hotrow.export._sources._reading import (
    Found,
    Request,
    passed_over,
    reading,
    table_name,
)
from hotrow.export._sources._streams import BLOCK_BYTES, Stream
from hotrow.export._table import HASH_THEM, Table

# The programs add these words of their own to any vocabulary.
_ADDED_WORDS = ("</s>", "<unk>")

_ID = re.compile(r"-?[0-9]{1,20}")
_COUNTS = re.compile(r"\s*([0-9]{1,18})\s+([0-9]{1,9})\s*")
_LONGEST_LINE = 1 << 20


class _Entry(NamedTuple):
    line: int
    word: str
    values: Any  # As the file has them: text or bytes.


def read(path: Path, request: Request) -> Found:
    if not request.wants(name := table_name(path)):
        return Found([], [name])
    if request.options(name).ids:
        raise ExportError(f"--ids does not apply to {path}, whose lines begin with their ids")
    with reading(path):
        file = _Binary(path) if _is_binary(path) else _Text(path)
        ids, added = _read_ids(path, file)
    vectors = Stream((len(ids), file.dim), np.dtype("f4"), lambda: _blocks(path, file))
    return Found([request.table(name, Table(vectors, ids))], notes=passed_over(added))


def _open(path: Path) -> io.BufferedReader:
    return io.BufferedReader(gzip.open(path)) if path.suffix == ".gz" else path.open("rb")


def _is_binary(path: Path) -> bool:
    """gensim writes text unless it is told otherwise, whatever the file's name."""
    with _open(path) as file:
        is_text = re.fullmatch(rb"(\xef\xbb\xbf)?[ -~\s]*", file.read(4096))
    return path.name.endswith((".bin", ".bin.gz")) and not is_text


def _unknown_format(path: Path, reason: str) -> ExportError:
    return ExportError(
        f"{path}: {reason}. So it is not a word2vec or GloVe file; it was also not written by "
        "torch.save, and is not a safetensors, Parquet, NumPy or Keras file"
    )


class _Text:
    def __init__(self, path: Path) -> None:
        self._path = path
        if not (start := list(islice(self._lines(), 2))):
            raise _unknown_format(path, "it is empty")
        (number, first), (_, last) = start[0], start[-1]
        # Two integers could also be a GloVe vector of one number, and the next line tells.
        counts = _COUNTS.fullmatch(first)
        if counts and int(counts[2]) != 1 and len(start) == 2 and len(last.split()) == 2:
            counts = None
        self.count = int(counts[1]) if counts else None
        self.dim = int(counts[2]) if counts else len(first.split()) - 1
        if not counts and (self.dim == 0 or not _are_numbers(first.split(None, 1)[1])):
            raise _unknown_format(
                path, f"line {number} is not an id and numbers with spaces between: {first[:40]!r}"
            )

    def entries(self) -> Iterator[_Entry]:
        for number, line in islice(self._lines(), int(self.count is not None), None):
            word, values, *_ = *line.split(None, 1), ""
            yield _Entry(number, word, values)

    def decode(self, entries: Sequence[_Entry]) -> Array:
        try:
            return _parse([entry.values for entry in entries]).reshape(len(entries), self.dim)
        except ValueError:
            for entry in entries:
                self._check(entry)
            raise

    def _check(self, entry: _Entry) -> None:
        where = f"{self._path}:{entry.line}"
        if len(fields := entry.values.split()) != self.dim:
            raise ExportError(f"{where}: expected {self.dim} numbers, not {len(fields)}")
        for field in fields:
            if not _are_numbers(field):
                raise ExportError(f"{where}: {field[:40]!r} is not a number such as -0.25")

    def _lines(self) -> Iterator[tuple[int, str]]:
        with io.TextIOWrapper(_open(self._path), "utf-8-sig") as file:
            try:
                for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                    if not line.isspace():
                        yield number, line.rstrip()
            except UnicodeDecodeError:
                reason = "it is not UTF-8 text, and its name does not end in .bin or .gz"
                raise _unknown_format(self._path, reason) from None


def _parse(lines: list[str]) -> Array:
    if not all(lines):  # NumPy would skip it.
        raise ValueError("a line has no numbers")
    return np.loadtxt(lines, "f4", comments=None, ndmin=2)


def _are_numbers(text: str) -> bool:
    try:
        _parse([text])
    except ValueError:
        return False
    return True


class _Binary:
    def __init__(self, path: Path) -> None:
        self._path = path
        with _open(path) as file:
            if not (counts := _COUNTS.fullmatch(file.readline(64).decode("latin-1"))):
                raise _unknown_format(path, "it does not begin with two counts")
        self.count: int | None = int(counts[1])
        self.dim = int(counts[2])

    def entries(self) -> Iterator[_Entry]:
        with _open(self._path) as file:
            file.readline()
            number = 1
            while word := b"".join(iter(lambda: file.read(1).strip(b" "), b"")).strip():
                number += 1
                values = file.read(4 * self.dim)
                if len(values) < 4 * self.dim:
                    raise EOFError(f"it ends within vector {number - 1}")
                yield _Entry(number, word.decode(errors="replace"), values)

    def decode(self, entries: Sequence[_Entry]) -> Array:
        return np.frombuffer(b"".join(each.values for each in entries), "<f4").reshape(-1, self.dim)


def _read_ids(path: Path, file: _Text | _Binary) -> tuple[Array, list[str]]:
    """Returns the ids, and the words that are passed over."""
    bits = array.array("Q")
    added = []
    lowest = highest = 0
    for entry in file.entries():
        if entry.word in _ADDED_WORDS:
            added.append(entry.word)
            continue
        if not _ID.fullmatch(entry.word):
            raise ExportError(
                f"{path}:{entry.line}: {entry.word[:40]!r} is not an integer id. If the ids are "
                f"strings: {HASH_THEM}"
            )
        value = int(entry.word)
        lowest, highest = min(lowest, value), max(highest, value)
        if lowest < -(2**63) or highest >= (2**63 if lowest < 0 else 2**64):
            raise ExportError(f"{path}:{entry.line}: with {value}, the ids fit no 64-bit type")
        bits.append(value % 2**64)
    if file.count not in (None, count := len(bits) + len(added)):
        raise ExportError(f"{path} has {count} vectors, but its first line says {file.count}")
    return np.frombuffer(bits, "u8" if highest >= 2**63 else "i8"), added


def _blocks(path: Path, file: _Text | _Binary) -> Iterator[Array]:
    with reading(path):
        entries = (entry for entry in file.entries() if entry.word not in _ADDED_WORDS)
        for first in entries:
            # As text, a number takes about 16 bytes, and an entry's objects 256.
            more = islice(entries, BLOCK_BYTES // (16 * file.dim + 256))
            yield file.decode([first, *more])
