"""Small slowdowns on a noisy machine: many runs, each compared with an unprofiled one beside it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import partial

from .bench import UNPROFILED, Subject
from .process import Command, run
from .table import Figure
from .trials import interleave


def paired_walls(
    subject: Subject, prefixes: Mapping[str, Command], rounds: int
) -> dict[str, list[float]]:
    """For each prefix, the wall time of its whole command over the program's own, by round."""
    folder = subject.new_folder()

    def trial(prefix: Command) -> float:
        return run([*prefix, *subject.command], cwd=folder).wall

    trials = {name: partial(trial, prefix) for name, prefix in {UNPROFILED: [], **prefixes}.items()}
    interleave(1, trials)
    walls = {name: series.results() for name, series in interleave(rounds, trials).items()}
    alone = walls.pop(UNPROFILED)
    return {name: [wall / own for wall, own in zip(each, alone)] for name, each in walls.items()}


def added(ratios: Sequence[float]) -> Figure:
    """The median slowdown, with its standard error."""
    median = statistics.median(ratios)
    # These factors lead from the median deviation of normal data to the error of its median.
    deviation = statistics.median(abs(ratio - median) for ratio in ratios)
    error = 1.4826 * 1.2533 * deviation / math.sqrt(len(ratios))
    return Figure(f"{median - 1:.1%} ± {error:.1%}", median - 1)
