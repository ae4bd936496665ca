"""The agent beside no profiler and beside perf events."""

from __future__ import annotations

import csv
import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .bench import Subject
from .errors import Failure
from .overhead import added, paired_walls
from .process import Command, output, run
from .profilers import Callgrove
from .table import OURS, Figure, Line, attempt

TOP = 10
# With fifty functions compared, one is this many standard errors out about once in forty runs.
TOLERANCE = 3.5
# The frames under which a timer's signal is made, delivered, handled and returned from.
SIGNAL_FRAMES = re.compile(
    r"posix_cpu_timers_work|arch_do_signal_or_restart|do_signal|.*sys_rt_sigreturn"
    r"|__restore_rt|__kernel_rt_sigreturn"
)


@dataclass
class Costs:
    """Time by the innermost function in user code, summed over runs."""

    functions: Counter[str] = field(default_factory=Counter)
    in_signals: int = 0
    samples: int = 0

    def add(self, callgrove: Callgrove, trace: Path, *options: str) -> None:
        listing = output([callgrove.analyze, "--csv", "--merge-call-sites", *options, trace])
        owners: dict[str, str | None] = {"": ""}
        for row in csv.DictReader(listing.splitlines()):
            owner, name = owners[row["parent"]], row["name"]
            if owner is None or SIGNAL_FRAMES.fullmatch(name):
                owner = None
            elif not row["module"].startswith("[kernel"):
                owner = name
            owners[row["id"]] = owner
            if owner is None:
                self.in_signals += int(row["cpu-time.exclusive"])
            elif not owner.startswith("<"):
                self.functions[owner] += int(row["cpu-time.exclusive"])
                self.samples += int(row["samples.exclusive"])

    def share(self, function: str) -> float:
        return self.functions[function] / sum(self.functions.values())


def agent(subject: Subject) -> Iterator[Line]:
    """under the agent: the program's output, its slowdown, and its top ten against perf events'"""
    callgrove = subject.bench.callgrove
    if callgrove is None:
        return
    under_agent: Command = [callgrove.rec, "--sampler", "agent", "-o", "agent.trace", "--"]

    def line(title: str, text: str) -> Line:
        return Line(f"Agent: {title}", {OURS: Figure(text)})

    yield Line("Agent: output", {OURS: attempt(partial(_same_output, subject, under_agent))})
    try:
        walls = paired_walls(subject, {OURS: under_agent}, 5 * subject.bench.runs)
        yield line("slowdown", added(walls[OURS]).text)
        by_agent, by_perf = _both_in_one_run(subject, callgrove, under_agent)
        cost = by_perf.in_signals / sum(by_perf.functions.values())
        yield line("time in its signals", f"{cost:.2%}")
        yield line("top ten", _agreement(by_agent, by_perf))
    except Failure as failure:
        yield Line("Agent: the rest", {OURS: failure})


def _same_output(subject: Subject, under_agent: Command) -> Figure:
    folder = subject.new_folder()

    def digests(prefix: Command) -> dict[str, str]:
        run([*prefix, *subject.command], cwd=folder, stdout=folder / "stdout")
        files = [file for file in folder.iterdir() if file.suffix not in (".trace", ".log")]
        if not any(file.stat().st_size for file in files):
            raise Failure("the workload wrote nothing")
        found = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
        for file in files:
            file.unlink()
        return found

    if digests([]) != digests(under_agent):
        raise Failure("it differs")
    return Figure("the same")


def _both_in_one_run(
    subject: Subject, callgrove: Callgrove, under_agent: Command
) -> tuple[Costs, Costs]:
    """Two runs of a JIT differ by more than sampling error, so one recorder runs the other."""
    by_agent, by_perf = Costs(), Costs()
    for _ in range(subject.bench.runs):
        folder = subject.new_folder()
        # This rate keeps out of step with the scheduler's tick.
        outer: Command = [callgrove.rec, "--sampler", "perf", "-F", "1913", "--"]
        run([*outer, *under_agent, *subject.command], cwd=folder)
        by_agent.add(callgrove, folder / "agent.trace")
        by_perf.add(callgrove, folder / "out.trace", "--process", r"^([^r]|r[^e]|re[^c])")
    return by_agent, by_perf


def _agreement(by_agent: Costs, by_perf: Costs) -> str:
    def errors(function: str) -> float:
        share = by_perf.share(function)
        error = math.sqrt(share * (1 - share) * (1 / by_agent.samples + 1 / by_perf.samples))
        return abs(by_agent.share(function) - share) / error

    worst, function = max((errors(name), name) for name, _ in by_perf.functions.most_common(TOP))
    if worst > TOLERANCE:
        raise Failure(f"{function} differs by {worst:.1f} standard errors")
    return f"within {worst:.1f} standard errors, of {by_agent.samples:,} samples"
