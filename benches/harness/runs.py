"""Many traces at once, packed profiles, and perf's files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .bench import Subject
from .errors import Failure
from .process import Command, Usage, run
from .profilers import Callgrove, Profiler
from .table import OURS, Figure, Line, attempt, seconds
from .trials import Series, interleave

SAMPLES = 10_000
RANKS = 1_024
# The ranks are links to this many recordings, each of which is read and unwound every time.
RECORDINGS = 8
MERGE_LIMIT = 1_800


def merge(subject: Subject) -> Iterator[Line]:
    """1,024 traces of 10,000 samples, and ten times as many, to a table of statistics by rank"""
    callgrove = subject.bench.callgrove
    if callgrove is None:
        return

    def line(ranks: int, usage: Usage, note: str = "") -> Line:
        text = f"{usage.wall:.1f} s, {usage.peak_memory / (1 << 20):,.0f} MiB{note}"
        return Line(f"Merging {ranks:,} traces", {OURS: Figure(text)})

    try:
        traces = _recordings(subject, callgrove)
        mean = sum(callgrove.summary(trace, "samples")[0] for trace in traces) / len(traces)
        few, many = (_merge(subject, callgrove, traces, ranks) for ranks in (RANKS, 10 * RANKS))
    except Failure as failure:
        yield Line("Merging traces", {OURS: failure})
        return
    yield line(RANKS, few, f", of {mean:,.0f} samples each")
    yield line(10 * RANKS, many, f", {many.wall / few.wall:.1f} times as long")


def _recordings(subject: Subject, callgrove: Callgrove) -> list[Path]:
    hz, traces = 1_000, []
    last = subject.warm_up(callgrove)
    for _ in range(RECORDINGS):
        hz = round(hz * SAMPLES / callgrove.summary(last, "samples")[0])
        folder = subject.new_folder()
        callgrove.record(hz, folder, subject.command)
        last = folder / callgrove.file_name
        traces.append(last)
    return traces


def _merge(subject: Subject, callgrove: Callgrove, traces: list[Path], ranks: int) -> Usage:
    folder = subject.new_folder()
    for rank in range(ranks):
        os.link(traces[rank % len(traces)], folder / f"out.{rank}.trace")
    options = ["--stats", "rank", "--view", "flat", "--csv"]
    return run([callgrove.analyze, *options, folder], limit=MERGE_LIMIT)


def pack(subject: Subject) -> Iterator[Line]:
    """a packed profile's bytes per sample at 1 kHz, beside samply's profile and its symbol file"""
    callgrove, samply = subject.bench.callgrove, subject.bench.samply

    def figure(profiler: Profiler) -> Figure:
        trace = subject.warm_up(profiler)
        if isinstance(profiler, Callgrove):
            files = [trace.with_suffix(".profile")]
            run([profiler.analyze, "--pack", "-o", *files, trace])
        else:
            files = [trace, trace.with_suffix(".syms.json")]
        sizes, samples = [file.stat().st_size for file in files], profiler.census(trace).samples
        parts = " + ".join(f"{size / samples:.1f}" for size in sizes)
        return Figure(f"{parts} B", sum(sizes) / samples)

    cells = {each.name: attempt(partial(figure, each)) for each in (callgrove, samply) if each}
    yield Line("Packed profile, per sample", cells)


def perf_data(subject: Subject) -> Iterator[Line]:
    """one perf.data with stack dumps to a flame graph: ours with inlined frames, perf's without"""
    callgrove, perf = subject.bench.callgrove, subject.bench.perf
    if callgrove is None or perf is None:
        return
    for form, obtain in (("plain", subject.plain_perf_data), ("compressed", subject.warm_up)):
        title = f"perf.data, {form}, to a flame graph"
        try:
            data = obtain(perf)
        except Failure as failure:
            yield Line(title, {perf.name: failure})
            continue
        commands: dict[str, Command] = {
            OURS: [callgrove.analyze, "--flamegraph", data],
            perf.name: perf.flamegraph(data, "--no-inline"),
        }
        trials = {name: partial(run, command) for name, command in commands.items()}
        series = interleave(subject.bench.runs, trials)
        yield Line(title, {name: attempt(partial(_wall, each)) for name, each in series.items()})


def _wall(series: Series[Usage]) -> Figure:
    return seconds(series.median(lambda usage: usage.wall))
