"""Runs inside gdb: stops the inferior at pseudo-random instants and saves gdb's backtraces.

After each stop the thread spins on a jump to itself, which changes no register and no byte of its
stack, so that a recorder around gdb samples the very state that gdb saw. `stops` starts this.
"""

from __future__ import annotations

import json
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gdb  # type: ignore[import-not-found, import-untyped, unused-ignore]

POLL_SECONDS = 0.002
SETTINGS = (
    "set backtrace past-main on",
    "set backtrace past-entry on",
    "set backtrace limit unlimited",
    "set disable-randomization off",
    # A compiler driver's work is done by its first child.
    "set follow-fork-mode child",
    "handle SIGINT stop nopass",
)


class Inferior:
    """The process that gdb follows. Only `resume_until` may call gdb, which is not thread-safe."""

    def __init__(self) -> None:
        self.pid = 0
        self.running_thread = 0
        gdb.events.new_thread.connect(self._follow)

    def cpu_time(self) -> float:
        return time.clock_gettime((~self.pid << 3) | 2)  # As clock_getcpuclockid(3) gives it.

    def is_running(self, thread: int) -> bool:
        stat = Path(f"/proc/{self.pid}/task/{thread}/stat").read_text()
        return stat.rpartition(")")[2].split()[0] == "R"

    def is_busy_after(self, cpu_time: float) -> bool:
        """Notes the thread that is at work, since gdb cannot tell once it has stopped them all."""
        if self.cpu_time() < cpu_time:
            return False
        threads = map(int, os.listdir(f"/proc/{self.pid}/task"))
        self.running_thread = next(filter(self.is_running, threads), 0)
        return self.running_thread != 0

    def resume_until(self, condition: Callable[[], bool]) -> None:
        stopped = threading.Event()

        def interrupt() -> None:
            # gdb's own thread must get its signals, such as SIGCHLD.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            while not stopped.wait(POLL_SECONDS):
                with suppress(OSError):  # A thread or the process has just ended.
                    if condition():
                        os.kill(self.pid, signal.SIGINT)
                        return

        watcher = threading.Thread(target=interrupt)
        watcher.start()
        try:
            gdb.execute("continue")
        finally:
            stopped.set()
            watcher.join()

    def _follow(self, event: Any) -> None:
        self.pid = event.inferior_thread.ptid[0]


def main(result: str, mean_gap: float, spin: float, jump_to_self: bytes) -> None:
    """Writes a JSON list of stops, each a list of files and offsets, innermost first."""
    for setting in SETTINGS:
        gdb.execute(setting)
    inferior = Inferior()
    gdb.execute("starti")
    generator = random.Random(0)
    stops = []
    while gdb.selected_inferior().pid:
        instant = inferior.cpu_time() + generator.uniform(0, 2 * mean_gap)
        inferior.resume_until(partial(inferior.is_busy_after, instant))
        for thread in gdb.selected_inferior().threads():
            if thread.ptid[1] == inferior.running_thread:
                thread.switch()
                frames = _in_files(inferior.pid, list(_backtrace()))
                if _spin(inferior, spin, jump_to_self):
                    stops.append(frames)
    status = gdb.convenience_variable("_exitcode")
    if status is None or int(status) != 0:
        raise gdb.GdbError("the workload failed")
    Path(result).write_text(json.dumps(stops))


def _backtrace() -> Iterator[int]:
    """The addresses of the frames that are on the stack; a caller's is its return address - 1."""
    frame, interrupted = gdb.newest_frame(), True
    while frame is not None:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            trampoline = frame.type() == gdb.SIGTRAMP_FRAME
            yield frame.pc() - (0 if interrupted or trampoline else 1)
            interrupted = trampoline
        frame = frame.older()


def _in_files(pid: int, addresses: list[int]) -> list[tuple[str, int]]:
    """Each address as a file and an offset, or with an empty name if no code is mapped there."""
    code = []
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        bounds, permissions, offset, _, _, *name = line.split(maxsplit=5)
        if "x" in permissions and name:
            start, end = (int(bound, 16) for bound in bounds.split("-"))
            code.append((range(start, end), name[0], int(offset, 16) - start))
    return [
        next(((name, at + bias) for span, name, bias in code if at in span), ("", at))
        for at in addresses
    ]


def _spin(inferior: Inferior, seconds: float, jump_to_self: bytes) -> bool:
    """Holds the selected thread at its instruction, and says whether it spun there."""
    memory, thread = gdb.selected_inferior(), inferior.running_thread
    pc = gdb.newest_frame().pc()
    original = bytes(memory.read_memory(pc, len(jump_to_self)))
    start = inferior.cpu_time()

    def is_over() -> bool:
        spun = inferior.cpu_time() - start
        # A thread that was stopped in a system call goes back into it, and may sleep there.
        return spun >= seconds or (spun > 0 and not inferior.is_running(thread))

    memory.write_memory(pc, jump_to_self)
    # Other threads must not run into the jump.
    gdb.execute("set scheduler-locking on")
    inferior.resume_until(is_over)
    gdb.execute("set scheduler-locking off")
    memory.write_memory(pc, original)
    return inferior.cpu_time() - start >= seconds
