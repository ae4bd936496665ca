"""Figures, and the Markdown table that shows them."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Union

from .errors import Failure, Unavailable

OURS = "callgrove"
TOOLS = (OURS, "perf", "samply")


@dataclass(frozen=True)
class Figure:
    """A measurement. One with no `value` is for information, and stays out of the ratio."""

    text: str
    value: float | None = None
    at_least: bool = False


Cell = Union[Figure, Failure]


@dataclass(frozen=True)
class Line:
    """One line of the table, with a cell for each tool that it concerns."""

    title: str
    cells: Mapping[str, Cell]
    higher_is_better: bool = False

    def failed(self) -> bool:
        failures = [cell for cell in self.cells.values() if isinstance(cell, Failure)]
        return not all(isinstance(failure, Unavailable) for failure in failures)

    def ratio(self) -> str:
        """Our figure over the better peer's, where both are positive enough to divide."""
        figures = {
            tool: (cell.value, cell.at_least)
            for tool, cell in self.cells.items()
            if isinstance(cell, Figure) and cell.value is not None
        }
        if OURS not in figures or len(figures) < 2:
            return ""
        ours, _ = figures.pop(OURS)
        peer, at_least = (max if self.higher_is_better else min)(figures.values())
        if ours < 0 or peer <= 0:
            return "n/a"
        return f"{'under ' if at_least else ''}{ours / peer:#.3g}".rstrip(".")


def attempt(measure: Callable[[], Figure]) -> Cell:
    try:
        return measure()
    except Failure as failure:
        return failure


def seconds(value: float, note: str = "") -> Figure:
    return Figure((f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms") + note, value)


def render(lines: Sequence[tuple[str, Line]]) -> str:
    """Lays out lines, each with its workload's name."""
    rows = [["Measure", "Workload", *TOOLS, "Ours / better peer"]]
    for workload, line in lines:
        cells = [_text(line.cells[tool]) if tool in line.cells else "" for tool in TOOLS]
        rows.append([line.title, workload, *cells, line.ratio()])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _text(cell: Cell) -> str:
    if isinstance(cell, Figure):
        return cell.text
    return textwrap.shorten(f"{cell.label}: {cell}", 100, placeholder=" ...").replace("|", r"\|")
