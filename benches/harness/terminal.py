"""Runs a full-screen program in a pseudo-terminal, and times its frames."""

from __future__ import annotations

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import Failure
from .process import HANG_SECONDS, Command, own_cpu_time

# ratatui ends every frame by hiding the cursor, even a frame that changes nothing.
END_OF_FRAME = b"\x1b[?25l"
FRAME_LIMIT_SECONDS = 30.0
QUIET_SECONDS = 0.01

_NAMED_KEYS = {
    "Up": "\x1b[A",
    "Down": "\x1b[B",
    "Right": "\x1b[C",
    "Left": "\x1b[D",
    "Enter": "\r",
    "Backspace": "\x7f",
}
_OUTPUT = re.compile(r"\x1b\[(\d+);(\d+)H|\x1b\[[0-?]*[ -/]*[@-~]|([^\x1b]+)")


class Terminal:
    """The keyboard and the screen of a running program, which is at rest between calls."""

    def __init__(self, descriptor: int, pid: int, columns: int, rows: int, start: float) -> None:
        self._descriptor = descriptor
        self._pid = pid
        self._cells = [[" "] * columns for _ in range(rows)]
        self._unpainted = b""
        self.first_screen = self._frame("the start", HANG_SECONDS) - start

    def press(self, key: str) -> float:
        """The time from writing a key to the last byte of the next frame."""
        start = time.perf_counter()
        os.write(self._descriptor, _NAMED_KEYS.get(key, key).encode())
        return self._frame(f"the key {key}", FRAME_LIMIT_SECONDS) - start

    def text(self) -> str:
        return "\n".join("".join(row).rstrip() for row in self._cells)

    def idle_cpu(self, seconds: float) -> float:
        before = own_cpu_time(self._pid)
        time.sleep(seconds)
        used = own_cpu_time(self._pid) - before
        self._settle("a pause")
        return used

    def peak_memory(self) -> int:
        """The most bytes that have been resident."""
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def _frame(self, cause: str, limit: float) -> float:
        """When the next frame ended."""
        deadline = time.perf_counter() + limit
        while END_OF_FRAME not in self._unpainted:
            left = deadline - time.perf_counter()
            if left <= 0 or not self._read(cause, left):
                raise Failure(f"no frame within {limit:g} s of {cause}")
        end = time.perf_counter()
        self._settle(cause)
        return end

    def _settle(self, cause: str) -> None:
        """Waits out background work, whose redraw could pass for the next key's frame."""
        deadline = time.perf_counter() + FRAME_LIMIT_SECONDS
        while True:
            cpu = own_cpu_time(self._pid)
            wrote = self._read(cause, QUIET_SECONDS)
            if not wrote and self._is_asleep() and own_cpu_time(self._pid) == cpu:
                break
            if time.perf_counter() > deadline:
                raise Failure(f"still busy {FRAME_LIMIT_SECONDS:g} s after {cause}")
        if self._unpainted.rpartition(END_OF_FRAME)[2]:
            raise Failure(f"the output after {cause} does not end as a frame does")
        self._paint()

    def _is_asleep(self) -> bool:
        try:
            threads = [each.read_text() for each in Path(f"/proc/{self._pid}/task").glob("*/stat")]
        except OSError:
            return False  # A thread has just ended.
        return all(stat.rpartition(")")[2].split()[0] == "S" for stat in threads)

    def _read(self, cause: str, limit: float) -> bool:
        if not select.select([self._descriptor], [], [], limit)[0]:
            return False
        try:
            self._unpainted += os.read(self._descriptor, 1 << 16)
        except OSError as error:
            said = _OUTPUT.sub(r"\3", self._unpainted.decode(errors="replace")).strip()
            raise Failure(f"the program ended after {cause}: {said}") from error
        return True

    def _paint(self) -> None:
        """Follows cursor positions and text, taking each character to be one column wide."""
        row = column = 0
        for to_row, to_column, text in _OUTPUT.findall(self._unpainted.decode(errors="replace")):
            if to_row:
                row, column = int(to_row) - 1, int(to_column) - 1
            self._cells[row][column : column + len(text)] = text
            column += len(text)
        self._unpainted = b""


@contextmanager
def running(command: Command, columns: int, rows: int) -> Iterator[Terminal]:
    """Starts a command, waits for its first screen, and kills it afterwards."""
    environment = {**os.environ, "TERM": "xterm-256color"}
    environment.pop("NO_COLOR", None)
    ours, theirs = os.openpty()
    try:
        try:
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
            start = time.perf_counter()
            child = subprocess.Popen(
                command,
                stdin=theirs,
                stdout=theirs,
                stderr=theirs,
                env=environment,
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        try:
            yield Terminal(ours, child.pid, columns, rows, start)
        finally:
            child.kill()
            child.wait()
    finally:
        os.close(ours)
