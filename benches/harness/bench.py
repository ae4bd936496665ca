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

# Runs a program in a folder, usually under a recorder.
Launch = Callable[[Path, Command], Usage]


@dataclass(frozen=True)
class Bench:
    """The set-up of one invocation. A profiler that was not asked for is `None`."""

    scratch: Path
    runs: int
    inline_limit: float
    show_keys: bool
    callgrove: Callgrove | None
    perf: Perf | None
    samply: Samply | None

    @property
    def profilers(self) -> list[Profiler]:
        return [each for each in (self.callgrove, self.perf, self.samply) if each is not None]


@dataclass(frozen=True)
class Run:
    """One run of a workload: where its files are, and what the recorder around it cost."""

    folder: Path
    usage: Usage

    def program_wall(self) -> float:
        """The program's own wall time, for a run under the stopwatch."""
        stderr = self.usage.stderr.strip()
        try:
            wall, status = (self.folder / "stopwatch").read_text().split()
        except (OSError, ValueError) as error:
            raise Failure(f"the workload did not finish: {stderr}") from error
        if status != "0":
            raise Failure(f"the workload exited with status {status}: {stderr}")
        return float(wall)


class Subject:
    """A workload and its recordings, each made when a row first needs it.

    Recordings whose stacks are compared run without the stopwatch, since perf unwinds a program
    better when it starts that program itself.
    """

    def __init__(self, bench: Bench, command: Command, folder: Path) -> None:
        self.bench = bench
        self.command = command
        self.folder = folder
        self._single_runs: dict[str, Series[Run]] = {}
        self._censuses: dict[Path, Census] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def warm_up(self, profiler: Profiler) -> Path:
        """The trace of a first run at 1 kHz, which fills the caches and checks the workload."""
        trial = partial(self._with_stopwatch, partial(profiler.record, SLOW_HZ))
        return self._once(profiler.name, trial).folder / profiler.file_name

    def plain_perf_data(self, perf: Perf) -> Path:
        """An uncompressed recording at 1 kHz: perf reads it faster, and samply reads no other."""
        trial = partial(self._directly, partial(perf.record_with, perf.STACKS, SLOW_HZ))
        return self._once("perf, uncompressed", trial).folder / perf.file_name

    @cached_property
    def slow(self) -> dict[str, Series[Run]]:
        """Each profiler's runs at 1 kHz."""
        return interleave(self.bench.runs, self._warm_trials(SLOW_HZ, self._directly))

    @cached_property
    def fast(self) -> dict[str, Series[Run]]:
        """Each profiler's runs at 10 kHz and the two baselines for them, under the stopwatch."""
        trials = self._warm_trials(FAST_HZ, self._with_stopwatch)
        trials[UNPROFILED] = partial(self._with_stopwatch, _unprofiled)
        if perf := self.bench.perf:
            no_stacks = partial(perf.record_with, [], FAST_HZ)
            trials[NO_STACKS] = partial(self._with_stopwatch, no_stacks)
        return interleave(self.bench.runs, trials)

    def census(self, profiler: Profiler, recording: Run) -> Census:
        trace = recording.folder / profiler.file_name
        if trace not in self._censuses:
            self._censuses[trace] = profiler.census(trace)
        return self._censuses[trace]

    def _once(self, name: str, trial: Callable[[], Run]) -> Run:
        if name not in self._single_runs:
            self._single_runs |= interleave(1, {name: trial})
        return self._single_runs[name].results()[0]

    def _warm_trials(self, hz: int, start: Callable[[Launch], Run]) -> dict[str, Callable[[], Run]]:
        def trial(profiler: Profiler) -> Run:
            self.warm_up(profiler)
            return start(partial(profiler.record, hz))

        return {profiler.name: partial(trial, profiler) for profiler in self.bench.profilers}

    def _directly(self, launch: Launch) -> Run:
        folder = self.new_folder()
        return Run(folder, launch(folder, self.command))

    def _with_stopwatch(self, launch: Launch) -> Run:
        folder = self.new_folder()
        result = Run(folder, launch(folder, ["bash", "-c", STOPWATCH, "stopwatch", *self.command]))
        result.program_wall()  # Raises if the workload failed.
        return result


def _unprofiled(folder: Path, program: Command) -> Usage:
    return run(program, cwd=folder)
