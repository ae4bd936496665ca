"""`rec --stat` beside `perf stat`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial

from .bench import Subject
from .errors import Failure
from .process import Command, run
from .profilers import Callgrove, Perf
from .table import OURS, Figure, Line, attempt

TOLERANCE = 0.01


def stat(subject: Subject) -> Iterator[Line]:
    """`rec --stat` against `perf stat` around the same run"""
    callgrove, perf = subject.bench.callgrove, subject.bench.perf
    if callgrove and perf:
        yield Line(
            "Counts against perf's", {OURS: attempt(partial(_compare, subject, callgrove, perf))}
        )


def _compare(subject: Subject, callgrove: Callgrove, perf: Perf) -> Figure:
    """perf is outside and so counts rec too, by as much as it does around `true`."""

    def counts(program: Command) -> list[tuple[float, float]]:
        folder = subject.new_folder()
        # perf would take a command named rec for its own `record`.
        outer = "stat -x, -o theirs -e page-faults,task-clock env"
        inner = "--stat --json -o ours -e page-faults -e cpu-time --"
        run([*perf.perf, *outer.split(), callgrove.rec, *inner.split(), *program], cwd=folder)
        ours = json.loads((folder / "ours").read_text())["counts"]
        rows = [line.split(",") for line in (folder / "theirs").read_text().splitlines()]
        faults, milliseconds = (float(row[0]) for row in rows if len(row) > 2)
        return [(ours["page-faults"], faults), (ours["cpu-time"], 1e6 * milliseconds)]

    parts = []
    both = zip(("page faults", "CPU time"), counts(subject.command), counts(["true"]))
    for name, (ours, theirs), (our_least, their_least) in both:
        net = ours / (theirs - (their_least - our_least)) - 1
        parts.append(f"{name} {net:+.2%} ({ours / theirs - 1:+.2%} with rec's own)")
        if abs(net) > TOLERANCE:
            raise Failure(parts[-1])
    return Figure("; ".join(parts))
