"""The three profilers behind one interface, each with the options that suit it best."""

from __future__ import annotations

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from . import install, paranoid, stacks
from .addresses import Paths
from .errors import Failure, Unavailable
from .process import Command, Usage, output, pipeline, run
from .stacks import Census


class Profiler(ABC):
    """A recorder. It runs in a folder of its own, and leaves its result there as `file_name`."""

    name: str
    file_name: str

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def record(self, hz: int, folder: Path, program: Command) -> Usage: ...

    @abstractmethod
    def census(self, trace: Path) -> Census: ...

    def lost_samples(self, trace: Path, usage: Usage) -> bool:
        """Whether the recorder fell behind, which flatters its overhead."""
        return re.search(r"\blost [1-9]", usage.stderr, re.IGNORECASE) is not None


class Callgrove(Profiler):
    name = "callgrove"
    file_name = "out.trace"

    def __init__(self) -> None:
        folder = install.callgrove()
        self.rec = folder / "rec"
        self.analyze = folder / "analyze"

    def version(self) -> str:
        return f"callgrove {output([self.rec, '--version']).split()[-1]}"

    def record(self, hz: int, folder: Path, program: Command) -> Usage:
        return run([self.rec, *self.record_options(hz), *program], cwd=folder)

    def record_options(self, hz: int) -> Command:
        return ["-F", str(hz), "-o", self.file_name, "--"]

    def census(self, trace: Path) -> Census:
        return Census(*self.summary(trace, "samples", "complete"))

    def lost_samples(self, trace: Path, usage: Usage) -> bool:
        return self.summary(trace, "lost") != [0]

    def paths(self, trace: Path) -> Paths:
        return Paths(output([self.analyze, "--addresses", "--metric", "samples", trace]))

    def summary(self, trace: Path, *counts: str) -> list[int]:
        text = output([self.analyze, "--summary", "--json", trace])
        try:
            summary = json.loads(text)
            return [int(summary[count]) for count in counts]
        except (KeyError, TypeError, ValueError) as error:
            raise Failure(f"cannot read the summary: {error!r}") from error


class Perf(Profiler):
    name = "perf"
    file_name = "perf.data"
    STACKS = ("--call-graph", "dwarf,65528")

    def __init__(self, scratch: Path) -> None:
        program = install.system_program("perf", "linux-perf")
        self.perf: Command = [program, "--buildid-dir", scratch / "build-ids"]

    def version(self) -> str:
        return output([self.perf[0], "--version"]).replace(" version", "")

    def record(self, hz: int, folder: Path, program: Command) -> Usage:
        return self.record_with([*self.STACKS, "-z"], hz, folder, program)

    def record_with(self, options: Sequence[str], hz: int, folder: Path, program: Command) -> Usage:
        # Watching BPF events costs a second a run; the default ring holds only eight samples.
        common = f"--no-bpf-event -m 2048 -e cpu-clock -F {hz} --strict-freq -o {self.file_name}"
        return run([*self.perf, "record", *common.split(), *options, "--", *program], cwd=folder)

    def census(self, trace: Path) -> Census:
        # By default perf stops unwinding after 127 frames.
        script = self.script(trace, "--no-inline", "--max-stack=8192", "-F", "tid,ip,sym")
        return stacks.of_perf_script(output(script))

    def script(self, trace: Path, *options: str) -> Command:
        return [*self.perf, "script", "-i", trace, *options]

    def flamegraph(self, trace: Path, *options: str) -> Command:
        return pipeline(
            self.script(trace, *options),
            [install.cargo_program("inferno-collapse-perf", "inferno")],
            [install.cargo_program("inferno-flamegraph", "inferno")],
        )


class Samply(Profiler):
    name = "samply"
    file_name = "profile.json.gz"

    def __init__(self, scratch: Path) -> None:
        self.samply = install.cargo_program("samply", "samply")
        self.refuses = False
        try:
            self.record(1000, scratch, ["true"])
        except Failure as failure:
            # Any other failure recurs, and is reported, with the first measurement.
            self.refuses = paranoid.SETTING.name in str(failure)

    def version(self) -> str:
        shown = self.refuses and os.geteuid() == 0
        return output([self.samply, "--version"]) + (" (shown paranoid level 1)" if shown else "")

    def record(self, hz: int, folder: Path, program: Command) -> Usage:
        options = f"--save-only --unstable-presymbolicate -r {hz} -o {self.file_name} --"
        command: Command = [self.samply, "record", *options.split(), *program]
        if not self.refuses:
            return run(command, cwd=folder)
        if os.geteuid() != 0:
            raise Unavailable("needs root or a perf_event_paranoid of 1")
        with paranoid.shown_as_one():
            return run(command, cwd=folder)

    def census(self, trace: Path) -> Census:
        try:
            return stacks.of_samply(trace, trace.with_suffix(".syms.json"))
        except (LookupError, OSError, ValueError) as error:
            raise Failure(f"cannot read samply's profile: {error!r}") from error

    def convert(self, perf_data: Path, profile: Path) -> Command:
        """Unwinds a perf.data. Naming the frames is left to the viewer, so it is not timed."""
        return [self.samply, "import", "--save-only", "-o", profile, perf_data]
