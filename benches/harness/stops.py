"""Compares our call paths with gdb's backtraces of the same states, which `in_gdb` holds still."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path

from . import install
from .addresses import CallPath, Frame, architecture, binary
from .bench import SLOW_HZ, Subject
from .errors import Failure
from .process import Command
from .profilers import Callgrove

# Roughly: the instants are drawn one after another until the workload ends.
STOPS = 50
SPIN_SECONDS = 0.15
# Enough that a stop's path cannot be there by chance, or be outnumbered by wrong ones.
ENOUGH_SAMPLES = int(SPIN_SECONDS * SLOW_HZ / 2)


def record(subject: Subject, callgrove: Callgrove) -> tuple[Path, list[CallPath]]:
    """Records the workload under gdb, and returns the trace and gdb's path at each stop."""
    cpu_seconds = callgrove.census(subject.warm_up(callgrove)).samples / SLOW_HZ
    folder = subject.new_folder()
    result = folder / "stops.json"
    arguments = (str(result), cpu_seconds / STOPS, SPIN_SECONDS, architecture().jump_to_self)
    gdb: Command = [
        install.system_program("gdb", "gdb"),
        *("-nx", "-batch", "-iex", "set auto-load off"),
        *("-x", Path(__file__).with_name("in_gdb.py")),
        *("-ex", f"python main{arguments!r}"),
    ]
    usage = callgrove.record(SLOW_HZ, folder, [*gdb, "--args", *subject.command])
    stops = json.loads(result.read_text()) if result.exists() else []
    if not stops:
        raise Failure(f"gdb made no stops: {usage.stderr.strip()}")
    paths = [tuple(_frame(*each) for each in reversed(stop)) for stop in stops]
    return folder / callgrove.file_name, paths


def disagreement(stop: CallPath, ours: Mapping[CallPath, int]) -> str | None:
    """How our samples of a stop differ from gdb's path, if they do."""
    found = ours.get(stop, 0)
    if found >= ENOUGH_SAMPLES:
        return None
    text = f"gdb's {len(stop)} frames to {stop[-1]} are in only {found} samples"
    rivals = [path for path in ours if path[-1:] == stop[-1:] and path != stop]
    if not rivals:
        return text
    rival = max(rivals, key=ours.__getitem__)
    pairs = enumerate(zip_longest(reversed(stop), reversed(rival), fillvalue="nothing"))
    depth, (theirs, mine) = next((depth, pair) for depth, pair in pairs if pair[0] != pair[1])
    return f"{text}; as frame #{depth} gdb has {theirs}, and {ours[rival]} samples have {mine}"


def _frame(name: str, offset: int) -> Frame:
    return Frame(name, binary(name).address_of(offset)) if name else Frame(f"{offset:#x}")
