"""The tables and bags that kernel.py times."""

import itertools
from dataclasses import dataclass, replace

import native
import torch

SAMPLES = 512  # The samples in one lookup.
BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}
ZIPF = 1.05


@dataclass(frozen=True)
class Shape:
    precision: str
    dim: int
    rows: tuple[int, ...]  # Of each table.
    output: str = "fp32"

    @staticmethod
    def of_one_gib(precision: str, dim: int) -> "Shape":
        """Returns a shape that takes 1 GiB in FBGEMM, whose rows are never larger than hotrow's."""
        row_bytes = dim * BITS[precision] // 8 + (4 if precision.startswith("int") else 0)
        return Shape(precision, dim, (2**30 // 16 // row_bytes + 1,) * 16)


@dataclass(frozen=True)
class Bags:
    length: int | tuple[int, ...]  # For every table, or for each.
    skew: float = ZIPF  # 0 is uniform.
    ragged: bool = False  # If so, lengths vary from 0 to twice `length`.
    weighted: bool = False

    def __str__(self) -> str:
        length = str(self.length) if isinstance(self.length, int) else "DLRM-v2's"
        return length + ", ragged" * self.ragged + ", weighted" * self.weighted

    def lengths(self, tables: int) -> torch.Tensor:
        """Returns a row of int32 lengths for each table."""
        means = torch.tensor(self.length).expand(tables)[:, None].expand(tables, SAMPLES)
        return (torch.rand(means.shape) * (2 * means + 1) if self.ragged else means).int()


Cases = dict[Shape, list[Bags]]


def grid(precisions: list[str], dims: list[int], lengths: list[int]) -> Cases:
    return {
        Shape.of_one_gib(precision, dim): list(
            itertools.starmap(Bags, itertools.product(lengths, [0, ZIPF]))
        )
        for precision, dim in itertools.product(precisions, dims)
    }


def off_the_grid(module: native.Module) -> Cases:
    """Returns cases that show whether the grid's results hold elsewhere."""
    varied = [Bags(1), Bags(2, ragged=True), Bags(20, ragged=True), Bags(20, weighted=True)]
    dlrm = range(native.DLRM_TABLES)
    dlrm_rows = tuple(min(module.dlrm_rows(table), 1_000_000) for table in dlrm)
    return {
        Shape.of_one_gib("int4", 48): varied,
        Shape.of_one_gib("fp16", 96): varied,
        Shape.of_one_gib("int8", 200): varied,
        replace(Shape.of_one_gib("int8", 64), output="fp16"): varied,
        Shape("int8", 128, dlrm_rows): [Bags(tuple(map(module.dlrm_bag, dlrm)))],
        # The default of FBGEMM's own benchmark.
        Shape("int4", 128, (100_000,) * 32, "fp16"): [Bags(20, skew=0)],
    }
