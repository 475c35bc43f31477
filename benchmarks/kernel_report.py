"""Turns the lines of kernel.py, on standard input, into Markdown tables and a chart.

Usage: kernel_report.py CHART.svg
"""

import itertools
import json
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from turns import Ratio, print_table

# A lookup that is this close to the touch-only loop passes whatever FBGEMM does.
AT_THE_LIMIT = 1.2
PEERS = {"fbgemm": ("FBGEMM as shipped", "#d55e00"), "fbgemm_huge": ("on huge pages", "#0072b2")}


@dataclass(frozen=True)
class Cell:
    run: str
    precision: str
    dim: int
    output: str
    bags: str
    skew: float
    times: dict[str, list[float]]

    def lead(self, peer: str) -> Ratio:
        return Ratio.of(self.times[peer], self.times["hotrow"])

    def over_touch(self) -> Ratio:
        return Ratio.of(self.times["hotrow"], self.times["touch"])

    def row(self) -> list[object]:
        shape = f"{self.precision} x {self.dim}" + (
            "" if self.output == "fp32" else f", to {self.output}"
        )
        return [
            *(shape, self.bags, "Zipf" if self.skew else "uniform"),
            f"{statistics.median(self.times['hotrow']):.1f}",
            *(self.lead(peer) for peer in PEERS),
            self.over_touch(),
        ]


def print_summary(groups: list[list[Cell]]) -> None:
    def mean(peer: str) -> Callable[[list[Cell]], str]:
        return lambda cells: f"{statistics.geometric_mean(c.lead(peer).median for c in cells):.2f}x"

    def worst_lead(cells: list[Cell]) -> str:
        leads = [
            c.lead("fbgemm_huge").median for c in cells if c.over_touch().median > AT_THE_LIMIT
        ]
        return f"{min(leads):.2f}x" if leads else "all at the limit"

    def over_touch(cells: list[Cell]) -> str:
        ratios = [c.over_touch().median for c in cells if c.dim == 128 and c.bags in ("20", "100")]
        return f"{min(ratios):.2f}x to {max(ratios):.2f}x" if ratios else "not run"

    def repeated(side: str) -> Callable[[list[Cell]], str]:
        def figure(cells: list[Cell]) -> str:
            ratios = [
                Ratio.of(c.times[side], c.times["hotrow"]).median for c in cells if side in c.times
            ]
            if not ratios:
                return "not run"
            return f"{statistics.geometric_mean(ratios):.2f}x, at most {max(ratios):.2f}x"

        return figure

    rows = [
        ("Speed against FBGEMM as shipped, geometric mean", mean("fbgemm")),
        ("Against FBGEMM on huge pages, geometric mean", mean("fbgemm_huge")),
        ("The worst such cell that is not at the limit", worst_lead),
        ("Time over the touch-only loop: dim 128, bags of 20 and 100", over_touch),
        ("A repeated bag of 20 over a distinct one: one user", repeated("one_user")),
        ("The same, for eight users", repeated("eight_users")),
    ]
    print_table(
        ["", *(cells[0].run for cells in groups)],
        ([name, *map(figure, groups)] for name, figure in rows),
    )


def chart(cells: list[Cell]) -> str:
    """Returns an SVG chart, on a log scale, of the speed-up in each cell, grouped by row format."""
    kinds = [list(group) for _, group in itertools.groupby(cells, lambda c: (c.precision, c.dim))]
    bottom = 50 + 36 * len(kinds)

    def x(ratio: float) -> str:
        return f"{230 + 170 * math.log2(min(max(ratio, 0.6), 8)):.1f}"

    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for tick in (0.75, 1, 1.5, 2, 3, 4, 6, 8):
        parts.append(
            f'<path d="M{x(tick)} 40V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>'
        )
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    parts.append(
        '<text x="20" y="24" font-weight="bold">hotrow\'s speed, one thread, against</text>'
    )
    for i, (peer, (label, colour)) in enumerate(PEERS.items()):
        parts.append(f'<text x="{300 + 160 * i}" y="24" fill="{colour}">&#9679; {label}</text>')
        for line, kind in enumerate(kinds):
            y = 58 + 36 * line + 12 * i
            style = f'r="4" fill="{colour}" opacity=".7"'
            parts += (f'<circle cx="{x(c.lead(peer).median)}" cy="{y}" {style}/>' for c in kind)
    for line, kind in enumerate(kinds):
        parts.append(
            f'<text x="20" y="{68 + 36 * line}">{kind[0].precision} x {kind[0].dim}</text>'
        )
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 770 {bottom + 30}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])


def main() -> None:
    cells = [Cell(**json.loads(line)) for line in sys.stdin]
    runs = [list(run) for _, run in itertools.groupby(cells, lambda c: c.run)]
    for run in runs:
        print(f"\n{run[0].run}")
        headings = ["Rows", "Bag", "Ids", "ns per id", "As shipped", "Huge pages", "Touch"]
        print_table(headings, (cell.row() for cell in run))
    print_summary(runs)
    Path(sys.argv[1]).write_text(chart(runs[0]))


if __name__ == "__main__":
    main()
