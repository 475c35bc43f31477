"""Python bindings for the C functions of cpp/engine_module.cc."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_double, c_size_t, c_void_p
from pathlib import Path

import torch
from servers import BUILD

SEEDS = itertools.count()

DLRM_TABLES = 26

# Takes int32 lengths, int64 ids, any weights, and a tensor to copy the answer to, if it is wanted.
Lookup = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None, torch.Tensor | None], None]


class Module:
    def __init__(self, path: Path = BUILD / "benchmarks/libhotrow_benchmark.so") -> None:
        self._library = ctypes.CDLL(str(path))
        for name, result, *arguments in [
            ("HotrowOpen", c_void_p, c_char_p, c_char_p, c_char_p, c_size_t),
            ("HotrowLookup", c_bool, c_void_p, *[c_void_p, c_size_t] * 2, c_void_p, c_void_p),
            ("HotrowClose", None, c_void_p),
            ("TouchOpen", c_void_p, c_char_p, c_size_t, c_size_t),
            ("TouchRows", c_bool, c_void_p, c_void_p, c_size_t, c_size_t),
            ("TouchClose", None, c_void_p),
            ("DrawIds", None, c_size_t, c_double, c_size_t, c_void_p, c_size_t),
        ]:
            function = getattr(self._library, str(name))
            function.restype, function.argtypes = result, arguments

    def _call(self, name: str, *arguments: object) -> int:
        result: int = getattr(self._library, name)(*arguments)
        if not result:
            raise RuntimeError(f"{name} failed")
        return result

    @contextmanager
    def hotrow(
        self, checkpoint: Path, precision: str, dtype: str, threads: int
    ) -> Iterator[Lookup]:
        engine = self._call(
            "HotrowOpen", bytes(checkpoint), precision.encode(), dtype.encode(), threads
        )

        def lookup(
            lengths: torch.Tensor,
            ids: torch.Tensor,
            weights: torch.Tensor | None,
            out: torch.Tensor | None,
        ) -> None:
            bags = lengths.data_ptr(), len(lengths), ids.data_ptr(), len(ids)
            optional = (None if each is None else each.data_ptr() for each in (weights, out))
            self._call("HotrowLookup", engine, *bags, *optional)

        try:
            yield lookup
        finally:
            self._library.HotrowClose(engine)

    @contextmanager
    def touch_only(
        self, precision: str, dim: int, rows: int, threads: int
    ) -> Iterator[Callable[[torch.Tensor], object]]:
        """Yields a function that reads rows, given by int64 row numbers, of one table of `rows`."""
        table = self._call("TouchOpen", precision.encode(), dim, rows)
        try:
            yield lambda ids: self._call("TouchRows", table, ids.data_ptr(), ids.numel(), threads)
        finally:
            self._library.TouchClose(table)

    def fresh_ids(self, rows: int, skew: float, *shape: int) -> torch.Tensor:
        """Draws ids as `hotrow loadtest` does. A skew of 0 is uniform."""
        ids = torch.empty(shape, dtype=torch.int64)
        self._library.DrawIds(rows, skew, next(SEEDS), ids.data_ptr(), ids.numel())
        return ids

    def dlrm_bag(self, table: int) -> int:
        return self._call("DlrmBag", c_size_t(table))

    def dlrm_rows(self, table: int) -> int:
        return self._call("DlrmRows", c_size_t(table))
