"""The programs that are profiled. A new workload is one entry in `WORKLOADS`."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .errors import Failure
from .install import REPOSITORY, system_program
from .process import Command, output

SOURCES = REPOSITORY / "benches" / "workloads"


@dataclass(frozen=True)
class Workload:
    """`program options source`, which may write only to its working directory.

    Unless the source is the system's, its whole folder is copied to the scratch folder, where any
    user can read it.
    """

    program: Callable[[], Path]
    options: str
    source: Callable[[], Path]
    is_systems: bool = False

    def prepare(self, folder: Path) -> Command:
        source = self.source()
        if self.is_systems:
            folder.mkdir(parents=True)
            shutil.copy(source, folder)
        else:
            shutil.copytree(source.parent, folder)
        return [self.program(), *self.options.split(), folder / source.name]

    def version(self) -> str:
        return output([self.program(), "--version"]).splitlines()[0].split(" built for")[0][:60]


def _rustc() -> Path:
    """The compiler itself: the `rustc` on PATH is usually rustup's proxy."""
    return Path(output(["rustc", "--print", "sysroot"], cwd=REPOSITORY), "bin", "rustc")


def _crate_root(name: str) -> Path:
    """The root source file of a library in Cargo.lock."""
    listing = output(["cargo", "metadata", "--locked", "--format-version=1"], cwd=REPOSITORY)
    for package in json.loads(listing)["packages"]:
        if package["name"] == name:
            return next(Path(t["src_path"]) for t in package["targets"] if "lib" in t["kind"])
    raise Failure(f"{name} is not in Cargo.lock")


WORKLOADS = {
    "python": Workload(lambda: Path(sys.executable), "-B", lambda: SOURCES / "stdlib_mix.py"),
    "g++": Workload(
        lambda: system_program("g++", "g++"),
        "-std=c++17 -O2 -c",
        lambda: SOURCES / "templates.cpp",
    ),
    # One codegen unit keeps the compiler to about one core, however many the machine has.
    "rustc": Workload(
        _rustc,
        "-O -Ccodegen-units=1 --edition=2021 --crate-type=lib --crate-name=regex_syntax"
        ' --cap-lints=allow --cfg=feature="std"',
        lambda: _crate_root("regex-syntax"),
    ),
    "node": Workload(
        lambda: system_program("node", "nodejs"),
        "--perf-basic-prof",
        lambda: SOURCES / "records.js",
    ),
    "java": Workload(
        lambda: system_program("java", "default-jdk-headless"),
        "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        lambda: SOURCES / "Records.java",
    ),
    "sqlite": Workload(
        lambda: system_program("sqlite3", "sqlite3"),
        "-bail -batch :memory: .quit -init",
        lambda: SOURCES / "orders.sql",
    ),
    "xz": Workload(
        lambda: system_program("xz", "xz-utils"),
        "-4 -T1 --stdout",
        lambda: system_program("gdb", "gdb"),
        is_systems=True,
    ),
    "cargo": Workload(
        lambda: _rustc().with_name("cargo"),
        "build --offline --quiet --jobs=2 --target-dir=target --manifest-path",
        lambda: SOURCES / "crates" / "Cargo.toml",
    ),
    "perl": Workload(lambda: system_program("perl", "perl"), "", lambda: SOURCES / "records.pl"),
}
