"""The `heap` event beside heaptrack."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from .bench import Subject
from .errors import Failure
from .install import system_program
from .overhead import added, paired_walls
from .process import Command, output, run
from .profilers import Callgrove
from .table import OURS, Figure, Line

TOLERANCE = 0.01


def heap(subject: Subject) -> Iterator[Line]:
    """what `-e heap` and `-e heap@1` add, and their totals, beside heaptrack"""
    callgrove = subject.bench.callgrove
    if callgrove is None:
        return

    def line(title: str, text: str) -> Line:
        return Line(f"Heap: {title}", {OURS: Figure(text)})

    # CPython then takes each object from malloc, and Perl orders its hashes the same each time.
    environment = {"PYTHONMALLOC": "malloc", "PERL_HASH_SEED": "0"}
    os.environ.update(environment)
    try:
        sampled: Command = [callgrove.rec, "-e", "heap", "--"]
        exact: dict[str, Command] = {
            OURS: [callgrove.rec, "-e", "heap@1", "--"],
            "heaptrack": [system_program("heaptrack", "heaptrack"), "-o", "tracked"],
        }
        walls = paired_walls(subject, {OURS: sampled}, 5 * subject.bench.runs)
        yield line("sampling adds", added(walls[OURS]).text)
        walls = paired_walls(subject, exact, subject.bench.runs)
        ours, theirs = (added(walls[name]) for name in exact)
        ratio = (ours.value or 0) / (theirs.value or 1)
        yield line("@1 adds", f"{ours.text}; heaptrack {theirs.text}; {ratio:.2f} of it")

        folder = subject.new_folder()
        for prefix in exact.values():
            run([*prefix, *subject.command], cwd=folder)
        expected = _heaptrack_totals(folder)
        for metric, found in _our_totals(callgrove, folder).items():
            difference = found / expected[metric] - 1
            text = f"{found:,} against heaptrack's {expected[metric]:,} ({difference:+.2%})"
            if abs(difference) > TOLERANCE:
                raise Failure(f"{metric} {text}")
            yield line(metric, text)
    except Failure as failure:
        yield Line("Heap: the rest", {OURS: failure})
    finally:
        for name in environment:
            del os.environ[name]


def _our_totals(callgrove: Callgrove, folder: Path) -> dict[str, int]:
    """heaptrack counts no mappings."""
    options = ["--json", "--view", "flat", "--ignore", "^<mmap>$"]
    totals = json.loads(output([callgrove.analyze, *options], cwd=folder))["totals"]
    return {metric: totals[metric] for metric in ("heap-bytes", "heap-count", "heap-leaked")}


def _heaptrack_totals(folder: Path) -> dict[str, int]:
    """Its report rounds, but its histogram and its folded stacks do not."""
    options = "-H sizes -F leaks --flamegraph-cost-type leaked --disable-builtin-suppressions"
    run(["heaptrack_print", *options.split(), next(folder.glob("tracked.*"))], cwd=folder)
    sizes = [[*map(int, line.split())] for line in (folder / "sizes").read_text().splitlines()]
    leaks = (folder / "leaks").read_text(errors="replace").splitlines()
    return {
        "heap-bytes": sum(size * count for size, count in sizes),
        "heap-count": sum(count for _, count in sizes),
        "heap-leaked": sum(int(line.rsplit(" ", 1)[1]) for line in leaks),
    }
