"""Compares implementations, called sides, on a noisy machine.

In each round every side runs once, and ratios are taken only between figures of the same round.
"""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


def in_turn(sides: Iterable[T], round_number: int) -> list[T]:
    """Returns the order for one round. It varies which side goes first, and which follows which."""
    order = list(sides)
    if round_number // len(order) % 2:
        order.reverse()
    first = round_number % len(order)
    return order[first:] + order[:first]


def take_turns(sides: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    figures: dict[str, list[T]] = {name: [] for name in sides}
    for round_number in range(rounds):
        for name in in_turn(sides, round_number):
            figures[name].append(sides[name]())
    return figures


@dataclass(frozen=True)
class Ratio:
    """The quartiles of the rounds' ratios."""

    low: float
    median: float
    high: float

    @staticmethod
    def of(over: Sequence[float], under: Sequence[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(over, under, strict=True)]
        return Ratio(*statistics.quantiles(ratios, n=4, method="inclusive"))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f}-{self.high:.2f})"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table."""
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
