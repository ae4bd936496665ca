"""Runs commands and measures their wall time and their own CPU time."""

from __future__ import annotations

import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Union

from .errors import Failure

Command = Sequence[Union[str, Path]]

# Far beyond any measured command, so that only a hang reaches it.
HANG_SECONDS = 300.0


class TimedOut(Failure):
    """The command was killed at its time limit."""


@dataclass(frozen=True)
class Usage:
    """What a command cost. `cpu` covers all its threads and none of its child processes."""

    wall: float
    cpu: float
    stderr: str
    peak_memory: int


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    stdout: Path = Path(os.devnull),
    limit: float = HANG_SECONDS,
) -> Usage:
    """Runs a command to its end; any status but 0 is a `Failure`."""
    name = Path(command[0]).name
    with stdout.open("wb") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        start = time.perf_counter()
        try:
            child = subprocess.Popen(
                command,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            raise Failure(f"cannot run {name}: {error.strerror}") from error
        try:
            _wait_without_reaping(child.pid, limit)
            wall = time.perf_counter() - start
            cpu = own_cpu_time(child.pid)
        finally:
            # Stragglers would disturb the next run. The unreaped leader keeps the group's id ours.
            os.killpg(child.pid, signal.SIGKILL)
            _, ending, resources = os.wait4(child.pid, 0)
            status = child.returncode = os.waitstatus_to_exitcode(ending)
        err.seek(0)
        stderr = err.read()
    if status != 0:
        raise Failure(f"{name} exited with status {status}: {stderr.strip()}")
    return Usage(wall, cpu, stderr, resources.ru_maxrss << 10)


def output(command: Command, *, cwd: Path | None = None) -> str:
    """Runs a command and returns what it printed."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as printed:
        run(command, cwd=cwd, stdout=Path(printed.name))
        return printed.read().strip()


def pipeline(*commands: Command) -> Command:
    """One command that pipes each of these into the next, and fails if any does."""
    script = " | ".join(shlex.join(map(str, command)) for command in commands)
    return ["bash", "-o", "pipefail", "-c", script]


def progress(message: str) -> None:
    """Reports on stderr, which leaves stdout to the table."""
    print(message, file=sys.stderr, flush=True)


def own_cpu_time(pid: int) -> float:
    """Reads a process's CPU clock, even a zombie's. `wait4` would add its reaped children."""
    clock = (~pid << 3) | 2  # What clock_getcpuclockid(3) returns, which Python does not wrap.
    return time.clock_gettime(clock)


def _wait_without_reaping(pid: int, limit: float) -> None:
    descriptor = os.pidfd_open(pid)
    try:
        if not select.select([descriptor], [], [], limit)[0]:
            raise TimedOut(f"still running after {limit:g} s")
    finally:
        os.close(descriptor)
