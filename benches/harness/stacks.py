"""Counts the samples in the peers' outputs, and those whose stacks reach a root."""

from __future__ import annotations

import gzip
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import Failure

# samply drops a leading underscore, and calls a stripped binary's `_start` EntryPoint. perf often
# stops in libc's start-up code, just short of `_start`, which loses nothing of the program's.
ROOT = re.compile(
    r"_*(GI_+)?(start|EntryPoint|dl_start_user|libc_start_\w+|clone3?|start_thread|thread_start)"
    r"(@.*)?"
)
# A root may have no symbol, or a bogus frame beyond it; neither counts against a peer.
OUTERMOST = 3


@dataclass(frozen=True)
class Census:
    """How many samples a recording holds, and how many of them have a whole stack."""

    samples: int
    complete: int

    def __post_init__(self) -> None:
        if self.samples == 0:
            raise Failure("the recording holds no samples")


def of_perf_script(text: str) -> Census:
    """Reads `perf script -F tid,ip,sym`: a line per sample, then one tab-indented per frame."""
    stacks: list[list[str]] = []
    for line in text.splitlines():
        if line.startswith("\t"):
            stacks[-1].append(line.split(maxsplit=1)[-1])
        elif line.strip():
            stacks.append([])
    return _census(stacks)


def of_samply(profile: Path, symbols: Path) -> Census:
    """Reads a profile in the Firefox Profiler's format, and samply's file of symbols for it."""
    with gzip.open(profile) as file:
        content = json.load(file)
    names = _symbol_names(json.loads(symbols.read_bytes()))
    libraries = [names.get(library["codeId"], {}) for library in content["libs"]]
    return _census(
        stack for thread in content["threads"] for stack in _thread_stacks(thread, libraries)
    )


def _census(stacks: Iterable[Sequence[str]]) -> Census:
    """Each stack lists its innermost frame first."""
    rooted = [any(ROOT.fullmatch(name) for name in stack[-OUTERMOST:]) for stack in stacks]
    return Census(len(rooted), sum(rooted))


def _symbol_names(symbols: Any) -> dict[str, dict[int, str]]:
    """Function names by build id and address."""
    strings = symbols["string_table"]
    return {
        library["code_id"]: {
            address: strings[library["symbol_table"][index]["symbol"]]
            for address, index in library["known_addresses"]
        }
        for library in symbols["data"]
    }


def _thread_stacks(thread: Any, libraries: Sequence[dict[int, str]]) -> Iterator[list[str]]:
    frames, nodes = thread["frameTable"], thread["stackTable"]
    names = []
    for function, address in zip(frames["func"], frames["address"]):
        resource = thread["funcTable"]["resource"][function]
        known = libraries[thread["resourceTable"]["lib"][resource]] if resource >= 0 else {}
        names.append(known.get(address, "[unknown]"))
    for node in thread["samples"]["stack"]:
        stack = []
        while node is not None:
            stack.append(names[nodes["frame"][node]])
            node = nodes["prefix"][node]
        yield stack
