"""The measurements. Each row is a function whose docstring describes it in `--help`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from . import callers, large_trace, stops, unprivileged
from .agent import agent
from .bench import FAST_HZ, NO_STACKS, SLOW_HZ, UNPROFILED, Bench, Run, Subject
from .browser import IDLE_SECONDS, Kind, Visit, latency, visit
from .counts import stat
from .errors import Failure
from .heap import heap
from .long_runs import long, memory, scale
from .process import HANG_SECONDS, Command, TimedOut, progress, run
from .profilers import Callgrove, Perf, Profiler
from .runs import merge, pack, perf_data
from .table import OURS, Cell, Figure, Line, attempt, seconds
from .trials import Series, interleave

# A second after the last perf event closes, the kernel takes out its scheduler hooks, and the next
# perf_event_open waits for them to be put back.
QUIET_SECONDS = 1.2


def startup(bench: Bench) -> Iterator[Line]:
    """wall time of recording `true`, back to back and after a quiet second"""

    def trial(profiler: Profiler, pause: float) -> float:
        (bench.scratch / profiler.file_name).unlink(missing_ok=True)
        time.sleep(pause)
        return profiler.record(SLOW_HZ, bench.scratch, ["true"]).wall

    def line(title: str, runs: int, pause: float) -> Line:
        trials = {each.name: partial(trial, each, pause) for each in bench.profilers}
        return Line(title, _median_times(interleave(runs, trials)))

    line("Warm-up", 1, 0)
    yield line("Recording `true`, back to back", 7 * bench.runs, 0)
    yield line("Recording `true`, after a pause", 2 * bench.runs, QUIET_SECONDS)


def browser(bench: Bench) -> Iterator[Line]:
    """the time from a key to its frame in `analyze`, on a million calling contexts"""
    callgrove = bench.callgrove
    if callgrove is None:
        return

    def line(title: str, cell: Cell) -> Line:
        return Line(f"Browser: {title}", {OURS: cell})

    def mebibytes(value: Callable[[Visit], int]) -> str:
        return f"{visits.median(value) / (1 << 20):,.0f} MiB"

    try:
        trace = large_trace.obtain(callgrove)
        nodes, samples = callgrove.summary(trace.path, "nodes", "samples")
        extent = f"{nodes:,} nodes, {samples:,} samples"
        if nodes < large_trace.LEAST_NODES or samples < large_trace.LEAST_SAMPLES:
            raise Failure(f"only {extent}; to record again, delete {trace.folder}")
        yield line("the trace", Figure(extent))
        trial = partial(visit, trace.with_store([callgrove.analyze, trace.path]), bench.show_keys)
        visits = interleave(bench.runs, {OURS: trial})[OURS]
        results = visits.results()
    except Failure as failure:
        progress(f"browser: {failure}")
        yield line("all measures", failure)
        return
    yield line("first screen", seconds(visits.median(lambda each: each.first_screen)))
    first, peak = (
        mebibytes(lambda each: each.first_memory),
        mebibytes(lambda each: each.peak_memory),
    )
    yield line("peak memory", Figure(f"{peak} ({first} by the first screen)"))
    for kind in Kind:
        yield line(kind.title, latency(results, kind))
    idle = visits.median(lambda each: each.idle_cpu)
    yield line(f"CPU over {IDLE_SECONDS} idle seconds", seconds(idle))


def slowdown(subject: Subject) -> Iterator[Line]:
    """the program's own wall time at 10 kHz over its unprofiled time"""

    def wall(name: str) -> float:
        return subject.fast[name].median(Run.program_wall)

    def excess(name: str, note: str = "") -> Figure:
        share = wall(name) / wall(UNPROFILED) - 1
        return Figure(f"{share:.1%}{note}", share)

    def figure(profiler: Profiler) -> Figure:
        return excess(profiler.name, _loss_note(profiler, subject.fast[profiler.name]))

    def floor() -> Figure:
        return excess(NO_STACKS, f" of {wall(UNPROFILED):.2f} s")

    yield Line("Slowdown at 10 kHz", _each_profiler(subject, figure))
    if perf := subject.bench.perf:
        yield Line("Slowdown at 10 kHz with no stacks (the floor)", {perf.name: attempt(floor)})


def recorder_cpu(subject: Subject) -> Iterator[Line]:
    """the recorder's own CPU time at 1 kHz and 10 kHz"""

    def figure(recordings: dict[str, Series[Run]], profiler: Profiler) -> Figure:
        series = recordings[profiler.name]
        return seconds(series.median(lambda each: each.usage.cpu), _loss_note(profiler, series))

    for rate, recordings in (("1 kHz", subject.slow), ("10 kHz", subject.fast)):
        yield Line(f"Recorder CPU at {rate}", _each_profiler(subject, partial(figure, recordings)))


def complete(subject: Subject) -> Iterator[Line]:
    """the share of samples at 1 kHz whose stack reaches a root"""

    def share(profiler: Profiler, recording: Run) -> float:
        census = subject.census(profiler, recording)
        return census.complete / census.samples

    def from_reads(callgrove: Callgrove, recording: Run) -> float:
        trace = recording.folder / callgrove.file_name
        joined, whole = callgrove.summary(trace, "completed_from_reads", "complete")
        return joined / max(whole, 1)

    def figure(profiler: Profiler) -> Figure:
        median = subject.slow[profiler.name].median(partial(share, profiler))
        note = ""
        if isinstance(profiler, Callgrove):
            reads = subject.slow[profiler.name].median(partial(from_reads, profiler))
            note = f" ({reads:.1%} of them from separate reads)"
        return Figure(f"{median:.1%}{note}", median)

    yield Line("Complete stacks", _each_profiler(subject, figure), higher_is_better=True)


def calls(subject: Subject) -> Iterator[Line]:
    """our distinct return addresses at 10 kHz that follow a call, according to objdump"""

    def figure(callgrove: Callgrove) -> Figure:
        folder = subject.new_folder()
        callgrove.record(FAST_HZ, folder, subject.command)
        claimed = callers.of(callgrove.paths(folder / callgrove.file_name).weights)
        if not claimed:
            raise Failure("the recording holds no callers")
        wrong = [f"no call ends at {each}" for each in sorted(callers.not_at_a_call(claimed))]
        return _verdict(f"{len(claimed) - len(wrong):,} of {len(claimed):,}", wrong)

    if callgrove := subject.bench.callgrove:
        cell = attempt(partial(figure, callgrove))
        yield Line("Return addresses that follow a call", {OURS: cell})


def gdb(subject: Subject) -> Iterator[Line]:
    """stops at random instants where our frames are those of gdb's backtrace"""

    def figure(callgrove: Callgrove) -> Figure:
        trace, theirs = stops.record(subject, callgrove)
        ours = callgrove.paths(trace)
        wrong = [text for stop in theirs if (text := stops.disagreement(stop, ours.weights))]
        text = f"{len(theirs) - len(wrong)} of {len(theirs)} stops"
        if joined := sum(stop in ours.joined for stop in theirs):
            text += f" ({joined} from separate reads)"
        return _verdict(f"{text}, {sum(map(len, theirs)):,} frames", wrong)

    if callgrove := subject.bench.callgrove:
        yield Line("Stacks that agree with gdb", {OURS: attempt(partial(figure, callgrove))})


def size(subject: Subject) -> Iterator[Line]:
    """the trace's bytes at 1 kHz, in all and per sample"""

    def total(profiler: Profiler, recording: Run) -> float:
        return (recording.folder / profiler.file_name).stat().st_size

    def per_sample(profiler: Profiler, recording: Run) -> float:
        return total(profiler, recording) / subject.census(profiler, recording).samples

    def figure(measure: Callable[[Profiler, Run], float], profiler: Profiler) -> Figure:
        median = subject.slow[profiler.name].median(partial(measure, profiler))
        if profiler is subject.bench.samply:
            return Figure(f"({median:,.0f}, already unwound)")
        return Figure(f"{median:,.0f}", median)

    yield Line("Trace bytes", _each_profiler(subject, partial(figure, total)))
    yield Line("Trace bytes per sample", _each_profiler(subject, partial(figure, per_sample)))


def named(subject: Subject) -> Iterator[Line]:
    """from a 1 kHz trace to named stacks, without inlined frames"""
    yield Line(
        "To named stacks",
        _analyses(subject, ["--no-inline", "--folded"], lambda p, t: p.script(t, "--no-inline")),
    )


def flamegraph(subject: Subject) -> Iterator[Line]:
    """from a 1 kHz trace to a flame graph; ours always has inlined frames"""
    bench = subject.bench

    def with_inlined_frames(perf: Perf) -> Figure:
        command = perf.flamegraph(subject.plain_perf_data(perf), "--inline")
        try:
            return seconds(_time_to_output(subject, command, limit=bench.inline_limit))
        except TimedOut:
            return Figure(f"over {bench.inline_limit:g} s", bench.inline_limit, at_least=True)

    cells = _analyses(subject, ["--flamegraph"], lambda p, t: p.flamegraph(t, "--no-inline"))
    yield Line("To a flame graph, peers without inlined frames", cells)
    if perf := bench.perf:
        inlined = {tool: cell for tool, cell in cells.items() if tool == OURS}
        inlined[perf.name] = attempt(partial(with_inlined_frames, perf))
        yield Line("To a flame graph, with inlined frames", inlined)


def loss(subject: Subject) -> Iterator[Line]:
    """samples that rec loses unprivileged, with 8 MiB of locked memory and every core busy"""

    def figure(callgrove: Callgrove, hz: int) -> Figure:
        # A sum over the runs, since a median would hide the one run that lost samples.
        kept = lost = whole = 0
        for _ in range(subject.bench.runs):
            trace = unprivileged.record_on_every_core(subject, callgrove, hz)
            samples, dropped, complete = callgrove.summary(trace, "samples", "lost", "complete")
            if samples == 0:
                raise Failure("the recording holds no samples")
            kept, lost, whole = kept + samples, lost + dropped, whole + complete
        return Figure(f"{lost:,} of {kept + lost:,}; {whole / kept:.1%} complete")

    if callgrove := subject.bench.callgrove:
        for hz in (SLOW_HZ, FAST_HZ):
            cell = attempt(partial(figure, callgrove, hz))
            yield Line(f"Samples lost at {hz // 1000} kHz, every core busy", {OURS: cell})


MACHINE_ROWS: dict[str, Callable[[Bench], Iterator[Line]]] = {
    "startup": startup,
    "browser": browser,
}
WORKLOAD_ROWS: dict[str, Callable[[Subject], Iterator[Line]]] = {
    "slowdown": slowdown,
    "recorder-cpu": recorder_cpu,
    "complete": complete,
    "calls": calls,
    "gdb": gdb,
    "size": size,
    "named": named,
    "flamegraph": flamegraph,
    "long": long,
    "scale": scale,
    "loss": loss,
    "memory": memory,
    "stat": stat,
    "agent": agent,
    "heap": heap,
    "merge": merge,
    "pack": pack,
    "perf-data": perf_data,
}
USUAL_WORKLOADS = ("python", "g++", "rustc")
ALL_KINDS = (*USUAL_WORKLOADS, "sqlite", "xz", "node", "cargo")
OTHER_WORKLOADS = {
    **dict.fromkeys(("slowdown", "recorder-cpu", "complete", "size", "flamegraph"), ALL_KINDS),
    "agent": (*USUAL_WORKLOADS, "node", "java"),
    "heap": ("python", "perl"),
    "merge": ("python",),
    "long": ("python", "g++"),
    "scale": ("python",),
    "memory": ("python", "rustc", "cargo"),
}


def _each_profiler(subject: Subject, figure: Callable[[Profiler], Figure]) -> dict[str, Cell]:
    return {each.name: attempt(partial(figure, each)) for each in subject.bench.profilers}


def _verdict(text: str, offences: list[str]) -> Figure:
    """The figure of a check, which fails on any offence. They would not fit in the table."""
    if offences:
        progress("\n".join(offences))
        raise Failure(text)
    return Figure(text)


def _loss_note(profiler: Profiler, series: Series[Run]) -> str:
    lost = any(
        profiler.lost_samples(each.folder / profiler.file_name, each.usage)
        for each in series.results()
    )
    return " (lost samples)" if lost else ""


def _median_times(times: dict[str, Series[float]]) -> dict[str, Cell]:
    def figure(series: Series[float]) -> Figure:
        return seconds(series.median(float))

    return {name: attempt(partial(figure, series)) for name, series in times.items()}


def _analyses(
    subject: Subject, our_options: Command, perf_command: Callable[[Perf, Path], Command]
) -> dict[str, Cell]:
    """Times `analyze` on our trace, and perf and `samply import` on a perf.data."""
    trials: dict[str, Callable[[], float]] = {}
    if callgrove := subject.bench.callgrove:
        trials[callgrove.name] = lambda: _time_to_output(
            subject, [callgrove.analyze, *our_options, subject.warm_up(callgrove)]
        )
    if perf := subject.bench.perf:
        trials[perf.name] = lambda: _time_to_output(
            subject, perf_command(perf, subject.plain_perf_data(perf))
        )
        if samply := subject.bench.samply:
            profile = subject.folder / samply.file_name
            trials[samply.name] = lambda: _time_to_output(
                subject, samply.convert(subject.plain_perf_data(perf), profile), result=profile
            )
    interleave(1, trials)
    return _median_times(interleave(subject.bench.runs, trials))


def _time_to_output(
    subject: Subject, command: Command, *, result: Path | None = None, limit: float = HANG_SECONDS
) -> float:
    """The wall time of a command that must write something, to `result` or else to stdout."""
    stdout = subject.folder / "stdout"
    result = result or stdout
    result.unlink(missing_ok=True)
    wall = run(command, cwd=subject.folder, stdout=stdout, limit=limit).wall
    if not result.exists() or result.stat().st_size == 0:
        raise Failure(f"{Path(command[0]).name} wrote nothing")
    return wall
