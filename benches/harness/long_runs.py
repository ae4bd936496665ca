"""Recordings of hundreds of thousands of samples, and of millions."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .bench import FAST_HZ, Subject
from .errors import Failure
from .process import Command, Usage, run
from .profilers import Callgrove
from .table import OURS, Figure, Line, attempt, seconds
from .trials import Series, interleave

LONG = 200_000
# Slow enough for perf to write 64 KiB a sample to the disk.
LONG_HZ = 2_500
MILLION = 1_000_000
HUGE_HZ = 40_000
WATCH_SECONDS = 30
# A core is not sampled at every moment, and the recorder needs some of it.
SPARE = {LONG_HZ: 1.04, HUGE_HZ: 1.16}

# Runs a command over and over on each of $1 cores, each time in a new folder, for $0 seconds.
REPEAT = """
seconds=$0 cores=$1; shift
for ((i = 0; i < cores; i++)); do
    timeout $seconds bash -c 'while :; do (cd $(mktemp -dp .) && exec "$@"); done' repeat "$@" &
done
wait
"""


def _busy(subject: Subject, duration: float) -> Command:
    return ["bash", "-c", REPEAT, f"{duration:.2f}", str(_cores()), *subject.command]


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _duration(samples: int, hz: int) -> float:
    return SPARE[hz] * samples / hz / _cores()


def _record(subject: Subject, callgrove: Callgrove, samples: int, hz: int) -> tuple[Path, int]:
    folder = subject.new_folder()
    callgrove.record(hz, folder, _busy(subject, _duration(samples, hz)))
    trace = folder / callgrove.file_name
    return trace, callgrove.summary(trace, "samples")[0]


def _wall(series: Series[Usage]) -> float:
    return series.median(lambda usage: usage.wall)


def long(subject: Subject) -> Iterator[Line]:
    """from 200,000 samples to a flame graph; ours has inlined frames, and the peers' have not"""
    bench, folder = subject.bench, subject.new_folder()
    commands: dict[str, Command] = {}
    title = f"{LONG:,} samples to a flame graph"
    try:
        if callgrove := bench.callgrove:
            trace, _ = _record(subject, callgrove, LONG, LONG_HZ)
            commands[OURS] = [callgrove.analyze, "--flamegraph", trace]
        if perf := bench.perf:
            perf.record_with(perf.STACKS, LONG_HZ, folder, _busy(subject, _duration(LONG, LONG_HZ)))
            commands[perf.name] = perf.flamegraph(folder / perf.file_name, "--no-inline")
            if samply := bench.samply:
                profile = folder / samply.file_name
                commands[samply.name] = samply.convert(folder / perf.file_name, profile)
    except Failure as failure:
        yield Line(title, {OURS: failure})
        return

    def figure(series: Series[Usage]) -> Figure:
        return seconds(_wall(series))

    trials = {name: partial(run, command) for name, command in commands.items()}
    times = interleave(bench.runs, trials)
    shutil.rmtree(folder)
    yield Line(title, {name: attempt(partial(figure, each)) for name, each in times.items()})


def scale(subject: Subject) -> Iterator[Line]:
    """ten million samples to a flame graph, beside one million, and beside one core"""
    callgrove = subject.bench.callgrove
    if callgrove is None:
        return

    def line(title: str, text: str) -> Line:
        return Line(title, {OURS: Figure(text)})

    def trial(name: str, trace: Path, *prefix: str) -> Callable[[], Usage]:
        command: Command = [*prefix, callgrove.analyze, "--flamegraph", trace]
        return partial(run, command, stdout=subject.folder / name)

    try:
        (small, few), (large, many) = (
            _record(subject, callgrove, samples, HUGE_HZ) for samples in (MILLION, 10 * MILLION)
        )
        core = str(min(os.sched_getaffinity(0)))
        trials = {
            "small": trial("small", small),
            "large": trial("large", large),
            "alone": trial("alone", large, "taskset", "-c", core),
        }
        series = interleave(subject.bench.runs, trials)
        wall = {name: _wall(each) for name, each in series.items()}
        if (subject.folder / "large").read_bytes() != (subject.folder / "alone").read_bytes():
            raise Failure("one core draws another graph")
    except Failure as failure:
        yield Line("Ten million samples", {OURS: failure})
        return
    memory = series["large"].median(lambda usage: usage.peak_memory) / (1 << 20)
    yield line("Ten million samples", f"{wall['large']:.1f} s, {memory:,.0f} MiB for {many:,}")
    growth = f"{wall['large'] / wall['small']:.1f} times that of {few:,}"
    yield line("Ten million samples, against one", growth)
    speedup = f"{wall['alone'] / wall['large']:.2f} times as fast, with the same output"
    yield line("Ten million samples, against one core", speedup)


def memory(subject: Subject) -> Iterator[Line]:
    """the recorder's resident memory beyond its rings, at 10 kHz with every core busy"""

    def figure(callgrove: Callgrove) -> Figure:
        options = callgrove.record_options(FAST_HZ)
        command: Command = [callgrove.rec, *options, *_busy(subject, WATCH_SECONDS)]
        quiet, sizes = subprocess.DEVNULL, []
        with subprocess.Popen(command, cwd=subject.new_folder(), stdout=quiet, stderr=quiet) as rec:
            for _ in range(2 * WATCH_SECONDS - 1):
                time.sleep(0.5)
                sizes.append(_beyond_rings(rec.pid))
        if rec.returncode != 0:
            raise Failure(f"rec exited with status {rec.returncode}")
        half = len(sizes) // 2
        return Figure(f"{max(sizes[:half]):.1f} MiB, then {max(sizes[half:]):.1f}")

    if callgrove := subject.bench.callgrove:
        cell = attempt(partial(figure, callgrove))
        yield Line(f"Recorder's memory, in each half of {WATCH_SECONDS} s", {OURS: cell})


def _beyond_rings(pid: int) -> float:
    mappings = Path(f"/proc/{pid}/smaps").read_text()
    sizes = re.findall(r"^([0-9a-f]+-.*)$(?s:.*?)^Rss: +(\d+) kB", mappings, re.MULTILINE)
    return sum(int(size) for name, size in sizes if "[perf_event]" not in name) / 1024
