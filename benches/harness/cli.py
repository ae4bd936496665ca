"""The command line: chooses rows, workloads and tools, runs them and prints the table."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from . import machine, table
from .bench import Bench, Subject
from .errors import Failure
from .process import progress
from .profilers import Callgrove, Perf, Samply
from .programs import WORKLOADS
from .rows import MACHINE_ROWS, OTHER_WORKLOADS, USUAL_WORKLOADS, WORKLOAD_ROWS
from .table import TOOLS, Line

T = TypeVar("T")

ROWS = {**MACHINE_ROWS, **WORKLOAD_ROWS}


def main() -> int:
    arguments = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="callgrove-bench-") as scratch:
            bench = _set_up(arguments, Path(scratch))
            header = _header(bench, arguments.names)
            lines = list(_measure(bench, arguments.names))
    except Failure as failure:
        progress(f"benches/run: {failure}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    titles = [line.title for _, line in lines]
    lines.sort(key=lambda entry: titles.index(entry[1].title))
    print(f"{header}\n\n{table.render(lines)}")
    return int(any(line.failed() for _, line in lines))


def _parse_arguments() -> argparse.Namespace:
    rows = "".join(f"  {name:14}{row.__doc__}\n" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Compares Callgrove with perf and samply, and prints a Markdown table.",
        epilog=f"rows:\n{rows}\nworkloads: {', '.join(WORKLOADS)}\ntools: {', '.join(TOOLS)}\n\n"
        "Set BIN to a folder that holds rec and analyze to skip the build.\n"
        "Set BENCH_CACHE to keep the browser row's trace elsewhere than in target/bench-cache.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="rows, workloads and tools to run; naming none of a kind runs all of that kind",
    )
    parser.add_argument(
        "-n", "--runs", type=int, default=3, metavar="N", help="runs per median (default: 3)"
    )
    parser.add_argument(
        "--inline-limit",
        type=float,
        default=10,
        metavar="SECONDS",
        help="how long perf may take over inlined frames (default: 10)",
    )
    parser.add_argument(
        "--keys", action="store_true", help="print the time of each key in the browser row"
    )
    arguments = parser.parse_intermixed_args()
    for name in arguments.names:
        if name not in (*ROWS, *WORKLOADS, *TOOLS):
            parser.error(f"{name} is not a row, a workload or a tool; see --help")
    if arguments.runs <= 0 or arguments.inline_limit <= 0:
        parser.error("--runs and --inline-limit must be positive")
    return arguments


def _chosen(choices: Mapping[str, T], names: Sequence[str]) -> dict[str, T]:
    return {name: choices[name] for name in choices if name in names} or dict(choices)


def _rows_by_workload(names: Sequence[str]) -> dict[str, list[str]]:
    """A row runs on the workloads that are named, or else on its own."""
    named = [name for name in WORKLOADS if name in names]
    found: dict[str, list[str]] = {}
    for row in filter(WORKLOAD_ROWS.__contains__, _chosen(ROWS, names)):
        for workload in named or OTHER_WORKLOADS.get(row, USUAL_WORKLOADS):
            found.setdefault(workload, []).append(row)
    return found


def _set_up(arguments: argparse.Namespace, scratch: Path) -> Bench:
    tools = _chosen(dict.fromkeys(TOOLS), arguments.names)
    if list(_chosen(ROWS, arguments.names)) == ["browser"]:
        tools = {Callgrove.name: None}
    # Built first, so that cargo sees the environment that it always does.
    callgrove = Callgrove() if Callgrove.name in tools else None
    _isolate(scratch)
    perf = Perf(scratch) if Perf.name in tools else None
    samply = Samply(scratch) if Samply.name in tools else None
    return Bench(
        scratch, arguments.runs, arguments.inline_limit, arguments.keys, callgrove, perf, samply
    )


def _isolate(scratch: Path) -> None:
    """Keeps the tools off the network and out of the user's caches."""
    os.environ.update(
        XDG_CACHE_HOME=str(scratch / "cache"), DEBUGINFOD_URLS="", LC_ALL="C", PYTHONHASHSEED="0"
    )
    # Under sudo, rec would use the invoking user's object store.
    for name in ("SUDO_USER", "SUDO_UID", "SUDO_GID"):
        os.environ.pop(name, None)
    # The loss row reads its inputs as another user.
    os.umask(0o022)
    scratch.chmod(0o755)


def _header(bench: Bench, names: Sequence[str]) -> str:
    versions = [profiler.version() for profiler in bench.profilers]
    versions += [WORKLOADS[name].version() for name in _rows_by_workload(names)]
    runs = f"Medians of {bench.runs} runs" if bench.runs > 1 else "Single runs"
    return f"{machine.describe()}. {'; '.join(versions)}. {runs}."


def _measure(bench: Bench, names: Sequence[str]) -> Iterator[tuple[str, Line]]:
    """Yields each line of the table, with its workload's name."""
    rows = _chosen(ROWS, names)
    for row in filter(MACHINE_ROWS.__contains__, rows):
        progress(row)
        yield from (("", line) for line in MACHINE_ROWS[row](bench))
    workload_rows = _rows_by_workload(names)
    # All are prepared first, so that a missing input does not waste minutes of measuring.
    commands = {
        name: WORKLOADS[name].prepare(bench.scratch / name / "source") for name in workload_rows
    }
    for name, command in commands.items():
        subject = Subject(bench, command, bench.scratch / name)
        for row in workload_rows[name]:
            progress(f"{row}: {name}")
            yield from ((name, line) for line in WORKLOAD_ROWS[row](subject))
        shutil.rmtree(subject.folder)
