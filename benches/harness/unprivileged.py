"""Records as an ordinary user with little locked memory, on a machine with no idle core."""

from __future__ import annotations

import os
import pwd
import shutil
from collections.abc import Iterator
from pathlib import Path

from .bench import Subject
from .errors import Failure, Unavailable
from .process import Command, run
from .profilers import Callgrove

MEMLOCK_BYTES = 8 << 20

# Starts $0 copies of a command, each in a folder of its own, and fails if any of them does.
COPIES = """
for ((i = 0; i < $0; i++)); do (mkdir $i && cd $i && exec "$@") & copies+=($!); done
for copy in "${copies[@]}"; do wait "$copy" || exit; done
"""


def record_on_every_core(subject: Subject, callgrove: Callgrove, hz: int) -> Path:
    """Records one copy of the workload per core, and returns the trace."""
    folder = subject.new_folder()
    home = subject.folder / "unprivileged"
    if not home.exists():
        home.mkdir()
        shutil.copy(callgrove.rec, home)
    program, *arguments = subject.command
    become: Command = []
    if os.geteuid() == 0:
        user = pwd.getpwnam("nobody")
        become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        program = _within_reach(become, Path(program), subject.folder / "sysroot")
        for owned in (folder, home):
            os.chown(owned, user.pw_uid, user.pw_gid)
    confine: Command = ["prlimit", f"--memlock={MEMLOCK_BYTES}", *become]
    settings = ["env", f"HOME={home}", f"XDG_CACHE_HOME={home}", f"TMPDIR={folder}"]
    copies = ["bash", "-c", COPIES, str(len(os.sched_getaffinity(0)))]
    rec: Command = [home / callgrove.rec.name, *callgrove.record_options(hz)]
    run([*confine, *settings, *rec, *copies, program, *arguments], cwd=folder)
    return folder / callgrove.file_name


def _within_reach(become: Command, program: Path, sysroot: Path) -> Path:
    """The program, or a stand-in if it is somewhere private, such as root's home."""

    def candidates() -> Iterator[Path]:
        yield program
        # A Rust toolchain works from any folder; other programs look for their files in one place.
        if (program.parents[1] / "lib" / "rustlib").is_dir():
            yield _copy_toolchain(program, sysroot)
        yield Path("/usr/bin", program.stem)

    for candidate in candidates():
        try:
            run([*become, "test", "-x", candidate])
        except Failure:
            continue
        return candidate
    raise Unavailable(f"the user nobody has no {program.name} to run")


def _copy_toolchain(rustc: Path, sysroot: Path) -> Path:
    copy = sysroot / "bin" / rustc.name
    if not sysroot.exists():
        shutil.copytree(rustc.parents[1] / "lib", sysroot / "lib", copy_function=_link_or_copy)
        copy.parent.mkdir()
        shutil.copy(rustc, copy)
    return copy


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
