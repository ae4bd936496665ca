"""Builds Callgrove and finds or installs its peers."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .errors import Failure

REPOSITORY = Path(__file__).resolve().parents[2]
PEERS = REPOSITORY / "target" / "peers"


def callgrove() -> Path:
    """The folder that holds `rec` and `analyze`."""
    if os.environ.get("BIN"):
        folder = Path(os.environ["BIN"]).resolve()
    else:
        _cargo("build", "--release", "--locked")
        folder = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    for name in ("rec", "analyze"):
        if not os.access(folder / name, os.X_OK):
            raise Failure(f"{folder} holds no executable {name}")
    return folder


def system_program(name: str, debian_package: str) -> Path:
    """A program that only the system's package manager can provide."""
    found = shutil.which(name)
    if found is None:
        raise Failure(f"{name} is not on PATH; on Debian, install the package {debian_package}")
    return Path(found).absolute()


def cargo_program(name: str, crate: str) -> Path:
    """A program from PATH or target/peers/bin, where it is installed if neither has it."""
    found = shutil.which(name)
    if found is not None:
        return Path(found).absolute()
    installed = PEERS / "bin" / name
    if not installed.exists():
        _cargo("install", "--locked", "--root", str(PEERS), crate)
    return installed


def _cargo(*arguments: str) -> None:
    try:
        subprocess.run(["cargo", *arguments], cwd=REPOSITORY, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cargo {arguments[0]}: {error}") from error
