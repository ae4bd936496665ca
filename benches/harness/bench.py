"""What the rows share: the profilers, the scratch folder and each workload's recordings."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from .errors import Failure
from .process import Command, Usage, run
from .profilers import Callgrove, Perf, Profiler, Samply
from .stacks import Census
from .trials import Series, interleave

SLOW_HZ = 1_000
FAST_HZ = 10_000
UNPROFILED = "unprofiled"
NO_STACKS = "no stacks"

# Runs inside the recorder, so that the recorder's start-up and post-processing are not timed.
# It also keeps the program's status, which samply does not pass on.
STOPWATCH = 'TIMEFORMAT=%R; { time "$@" 2>&3; echo $? >&2; } 3>&2 2>stopwatch'


@dataclass(frozen=True)
class Bench:
    """The set-up of one invocation. A profiler that was not asked for is `None`."""

    scratch: Path
    runs: int
    inline_limit: float
    callgrove: Callgrove | None
    perf: Perf | None
    samply: Samply | None

    @property
    def profilers(self) -> list[Profiler]:
        return [each for each in (self.callgrove, self.perf, self.samply) if each is not None]


@dataclass(frozen=True)
class Run:
    """One run of a workload: the program's own wall time, and what the recorder around it cost."""

    folder: Path
    program_wall: float
    usage: Usage


class Subject:
    """A workload and its recordings, each made when a row first needs it."""

    def __init__(self, bench: Bench, command: Command, folder: Path) -> None:
        self.bench = bench
        self.command = command
        self.folder = folder
        self._warm_ups: dict[str, Series[Run]] = {}
        self._censuses: dict[Path, Census] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def warm_up(self, profiler: Profiler) -> Path:
        """The trace of an untimed run at 1 kHz, which fills the profiler's caches."""
        if profiler.name not in self._warm_ups:
            self._warm_ups |= interleave(1, {profiler.name: self._trial(profiler, SLOW_HZ)})
        return self._warm_ups[profiler.name].results()[0].folder / profiler.file_name

    @cached_property
    def slow(self) -> dict[str, Series[Run]]:
        """Each profiler's runs at 1 kHz."""
        return interleave(self.bench.runs, self._warm_trials(SLOW_HZ))

    @cached_property
    def fast(self) -> dict[str, Series[Run]]:
        """Each profiler's runs at 10 kHz, and the two baselines for them."""
        trials = self._warm_trials(FAST_HZ)
        trials[UNPROFILED] = partial(self._run, lambda folder, program: run(program, cwd=folder))
        if perf := self.bench.perf:
            trials[NO_STACKS] = partial(
                self._run, lambda folder, program: perf.record_with([], folder, FAST_HZ, program)
            )
        return interleave(self.bench.runs, trials)

    def plain_perf_data(self, perf: Perf) -> Path:
        """An uncompressed recording at 1 kHz: perf reads it faster, and samply reads no other."""
        name = "perf, uncompressed"
        if name not in self._warm_ups:
            trial = partial(
                self._run,
                lambda folder, program: perf.record_with(perf.STACKS, folder, SLOW_HZ, program),
            )
            self._warm_ups |= interleave(1, {name: trial})
        return self._warm_ups[name].results()[0].folder / perf.file_name

    def census(self, profiler: Profiler, recording: Run) -> Census:
        trace = recording.folder / profiler.file_name
        if trace not in self._censuses:
            self._censuses[trace] = profiler.census(trace)
        return self._censuses[trace]

    def _warm_trials(self, hz: int) -> dict[str, Callable[[], Run]]:
        def trial(profiler: Profiler) -> Run:
            self.warm_up(profiler)
            return self._trial(profiler, hz)()

        return {profiler.name: partial(trial, profiler) for profiler in self.bench.profilers}

    def _trial(self, profiler: Profiler, hz: int) -> Callable[[], Run]:
        return partial(self._run, lambda folder, program: profiler.record(folder, hz, program))

    def _run(self, launch: Callable[[Path, Command], Usage]) -> Run:
        folder = self.new_folder()
        usage = launch(folder, ["bash", "-c", STOPWATCH, "stopwatch", *self.command])
        try:
            wall, status = (folder / "stopwatch").read_text().split()
        except (OSError, ValueError) as error:
            raise Failure(f"the workload did not finish: {usage.stderr.strip()}") from error
        if status != "0":
            raise Failure(f"the workload exited with status {status}: {usage.stderr.strip()}")
        return Run(folder, float(wall), usage)
