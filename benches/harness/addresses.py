"""Paths of instructions as `analyze --addresses` prints them, and the binaries that they name."""

from __future__ import annotations

import ctypes
import functools
import mmap
import platform
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .errors import Failure, Unavailable

KERNEL = "[kernel]"
VDSO = "[vdso]"
JOINT = "[joint]"
PT_LOAD = 1


@dataclass(frozen=True)
class Architecture:
    """What the checks of the unwinder need to know of an instruction set."""

    objdump_name: str
    alignment: int
    call: str  # A pattern for objdump's text of a call.
    nop: bytes
    jump_to_self: bytes
    signal_trampoline: bytes


ARCHITECTURES = {
    "x86_64": Architecture(
        objdump_name="i386:x86-64",
        alignment=1,
        call=r"((addr32|bnd|data16|notrack|rex\.W) +)*callq?\s",
        nop=bytes.fromhex("90"),
        jump_to_self=bytes.fromhex("ebfe"),
        signal_trampoline=bytes.fromhex("48c7c00f000000 0f05"),
    ),
    "aarch64": Architecture(
        objdump_name="aarch64",
        alignment=4,
        call=r"bl(r(a[ab]z?)?)?\s",
        nop=bytes.fromhex("1f2003d5"),
        jump_to_self=bytes.fromhex("00000014"),
        signal_trampoline=bytes.fromhex("681180d2 010000d4"),
    ),
}


def architecture() -> Architecture:
    if platform.machine() not in ARCHITECTURES:
        raise Unavailable(f"no description of {platform.machine()}")
    return ARCHITECTURES[platform.machine()]


class Frame(NamedTuple):
    """A link-time address in a binary, or a special node, which has no address."""

    name: str
    address: int | None = None

    def __str__(self) -> str:
        return self.name if self.address is None else f"{self.name}+{self.address:#x}"


# Outermost frame first.
CallPath = tuple[Frame, ...]


class Paths:
    """What `analyze --addresses` printed, without the frames that the kernel unwound."""

    def __init__(self, text: str) -> None:
        self.weights: Counter[CallPath] = Counter()
        # The paths whose outer frames came from separate reads of a deep stack.
        self.joined: set[CallPath] = set()
        for line in text.splitlines():
            names, weight = line.rsplit(" ", 1)
            frames = [_parse(name) for name in names.split(";")]
            path = tuple(frame for frame in frames if frame.name not in (KERNEL, JOINT))
            self.weights[path] += int(weight)
            if Frame(JOINT) in frames:
                self.joined.add(path)


@functools.cache
def _parse(frame: str) -> Frame:
    name, plus, address = frame.rpartition("+0x")
    return Frame(name, int(address, 16)) if plus else Frame(frame)


class Binary:
    """The loadable segments of a little-endian, 64-bit ELF file."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bytes = _vdso() if name == VDSO else _map(name)
        if self._bytes[:6] != b"\x7fELF\x02\x01":
            raise Failure(f"{name} is not a little-endian, 64-bit ELF file")
        table, size, count = struct.unpack_from("<32xQ14xHH", self._bytes)
        headers = [
            struct.unpack_from("<I4xQQ8xQ", self._bytes, table + i * size) for i in range(count)
        ]
        self._segments: list[tuple[int, int, int]] = [h[1:] for h in headers if h[0] == PT_LOAD]

    def address_of(self, file_offset: int) -> int:
        for offset, address, size in self._segments:
            if offset <= file_offset < offset + size:
                return address + file_offset - offset
        raise Failure(f"{self._name} does not load its offset {file_offset:#x}")

    def around(self, at: int, before: int, after: int) -> bytes:
        """The bytes around an address, as far as its segment reaches."""
        for offset, address, size in self._segments:
            if address <= at < address + size:
                start, end = max(at - address - before, 0), min(at - address + after, size)
                return self._bytes[offset + start : offset + end]
        return b""


@functools.cache
def binary(name: str) -> Binary:
    return Binary(name)


def _map(name: str) -> mmap.mmap:
    try:
        with open(name, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as error:
        raise Failure(f"cannot read {name}: {error}") from error


def _vdso() -> bytes:
    """This process's copy, which is the same in every 64-bit process."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(VDSO):
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            return ctypes.string_at(start, end - start)
    raise Failure("this process has no vDSO")
