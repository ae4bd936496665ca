"""Asks objdump whether each unwound caller's address is the last byte of a call instruction.

Disassembling a whole compiler takes minutes, so the code that leads up to each address is cut out
and the pieces are disassembled as one file. A piece may start inside an x86 instruction, but
decoding falls into step within a few instructions, long before the piece ends.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable

from . import install
from .addresses import CallPath, Frame, architecture, binary
from .process import output

LEAD_BYTES = 64
# More than the longest instruction, so that no piece runs into the next.
GAP_BYTES = 16


def of(paths: Iterable[CallPath]) -> set[Frame]:
    """Every frame in a binary that claims to have called the next one."""
    pairs = {pair for path in paths for pair in zip(path, path[1:])}
    # Neither a signal trampoline nor the frame that the signal interrupted has made a call.
    return {
        caller
        for caller, callee in pairs
        if caller.address is not None and not (_is_trampoline(caller) or _is_trampoline(callee))
    }


def not_at_a_call(callers: set[Frame]) -> set[Frame]:
    suspects = set(callers)
    # Padding or data can keep decoding out of step from one start, but not from all of these.
    for lead in range(LEAD_BYTES, LEAD_BYTES + GAP_BYTES, architecture().alignment):
        if suspects:
            suspects -= _at_a_call(suspects, lead)
    return suspects


def _at_a_call(callers: set[Frame], lead: int) -> set[Frame]:
    machine = architecture()
    pieces = bytearray()
    ends = {}
    for caller in callers:
        pieces += _code(caller, lead - 1, 1)
        ends[len(pieces)] = caller
        pieces += machine.nop * (GAP_BYTES // len(machine.nop))
        pieces += bytes(-len(pieces) % machine.alignment)
    objdump = install.system_program("objdump", "binutils")
    options = f"-D -z -b binary -m {machine.objdump_name} --no-show-raw-insn"
    with tempfile.NamedTemporaryFile() as file:
        file.write(pieces)
        file.flush()
        listing = output([objdump, *options.split(), file.name])
    instructions = re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
    returns = {
        int(following, 16)
        for (_, text), (following, _) in zip(instructions, instructions[1:])
        if re.match(machine.call, text)
    }
    return {ends[end] for end in returns & ends.keys()}


def _is_trampoline(frame: Frame) -> bool:
    trampoline = architecture().signal_trampoline
    return _code(frame, 0, len(trampoline)) == trampoline


def _code(frame: Frame, before: int, after: int) -> bytes:
    return b"" if frame.address is None else binary(frame.name).around(frame.address, before, after)
