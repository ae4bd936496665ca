"""Repeats competing measurements in turn, so that drift in the machine affects them all alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from .errors import Failure
from .process import progress

T = TypeVar("T")


class Series(Generic[T]):
    """One contender's results, or the failure that ended them."""

    def __init__(self) -> None:
        self._results: list[T] = []
        self._failure: Failure | None = None

    def add(self, name: str, trial: Callable[[], T]) -> None:
        if self._failure is None:
            try:
                self._results.append(trial())
            except Failure as failure:
                progress(f"{name} {failure.label}: {failure}")
                self._failure = failure

    def results(self) -> list[T]:
        if self._failure is not None:
            raise self._failure
        return self._results

    def median(self, value: Callable[[T], float]) -> float:
        return statistics.median(map(value, self.results()))


def interleave(runs: int, trials: Mapping[str, Callable[[], T]]) -> dict[str, Series[T]]:
    """Runs every trial once a round. Each round starts with a different one."""
    series = {name: Series[T]() for name in trials}
    order = list(trials)
    for _ in range(runs):
        for name in order:
            series[name].add(name, trials[name])
        order = order[1:] + order[:1]
    return series
