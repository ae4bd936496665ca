"""Lets samply start on a machine with no PMU.

samply 0.13 takes the missing cycle counter for a permission error, and gives up before trying its
software clock unless it reads a `perf_event_paranoid` of 1 or less. Root may record at any level,
so for root a file that reads 1 is mounted over the setting, in a private mount namespace. The
kernel's real setting, and what it allows, do not change.
"""

from __future__ import annotations

import ctypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .errors import Failure, Unavailable
from .process import run

SETTING = Path("/proc/sys/kernel/perf_event_paranoid")
CLONE_NEWNS = 0x20000


@cache
def _enter_namespace() -> None:
    """Only once, since to `rec` every mount is new in a new namespace, and its cache is cold."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise Unavailable(f"no private mount namespace: {os.strerror(ctypes.get_errno())}")


@contextmanager
def shown_as_one() -> Iterator[None]:
    """Covers the setting for commands started inside the block, at no cost to their timings."""
    _enter_namespace()
    with tempfile.NamedTemporaryFile("w") as level:
        print(1, file=level, flush=True)
        try:
            # Without this the next mount could propagate back to the machine's namespace.
            run(["mount", "--make-rprivate", "/"])
            run(["mount", "--bind", level.name, SETTING])
        except Failure as failure:
            raise Unavailable(f"cannot cover {SETTING.name}: {failure}") from failure
        try:
            yield
        finally:
            run(["umount", SETTING])
