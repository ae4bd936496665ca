"""A real recording of a million calling contexts, which is made once and kept."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from . import maze
from .errors import Failure
from .install import REPOSITORY, system_program
from .process import Command, progress, run
from .profilers import Callgrove

LEAST_NODES = 1_000_000
LEAST_SAMPLES = 5_000_000

_COMPILE = ("-O1", "-g", "-pthread")
_RECORD = ("-F", "50000", "-e", "cpu-time:u")
_REQUESTS = 530_000
_SAMPLES = 5_300_000
_LEAST_WALL_SECONDS = 50
_PILOT_CPU_SECONDS = 3
_LIMIT_SECONDS = 900


@dataclass(frozen=True)
class LargeTrace:
    """A folder with the trace, the program, its sources and the object store."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / "maze.trace"

    def with_store(self, command: Command) -> Command:
        return ["env", f"XDG_CACHE_HOME={self.folder / 'cache'}", *command]


def obtain(callgrove: Callgrove) -> LargeTrace:
    """The kept trace, or a new one if the program's text or the way to record it has changed."""
    sources = maze.sources()
    recipe = (sources, _COMPILE, _RECORD, _REQUESTS, _SAMPLES, _LEAST_WALL_SECONDS)
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    kept = Path(os.environ.get("BENCH_CACHE") or REPOSITORY / "target" / "bench-cache")
    trace = LargeTrace(kept.resolve() / f"maze-{key}")
    if not trace.path.exists():
        progress(f"making {trace.path}, which takes a few minutes")
        try:
            _build(trace.folder, sources)
            _record(callgrove, trace)
        except OSError as error:
            raise Failure(f"cannot make the trace: {error}") from error
    return trace


def _build(folder: Path, sources: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in sources.items():
        (folder / name).write_text(text)
    units = [name for name in sources if name.endswith(".c")]
    run([system_program("gcc", "gcc"), *_COMPILE, *units, "-o", "maze"], cwd=folder)


def _record(callgrove: Callgrove, trace: LargeTrace) -> None:
    unfinished = trace.folder / "unfinished.trace"

    def record(cpu: float, wall: float) -> None:
        unfinished.unlink(missing_ok=True)
        program = ["./maze", f"{cpu:.1f}", str(wall), str(_REQUESTS)]
        command = trace.with_store([callgrove.rec, *_RECORD, "-o", unfinished, "--", *program])
        run(command, cwd=trace.folder, limit=_LIMIT_SECONDS)

    # The kernel may deliver fewer samples than were asked for.
    record(_PILOT_CPU_SECONDS, 0)
    (samples,) = callgrove.summary(unfinished, "samples")
    cpu = _PILOT_CPU_SECONDS * _SAMPLES / max(samples, 1)
    if cpu > _LIMIT_SECONDS:
        raise Failure(f"only {samples:,} samples in {_PILOT_CPU_SECONDS} s of CPU time")
    record(cpu, _LEAST_WALL_SECONDS)
    unfinished.rename(trace.path)
