"""Generates a C program with very many call paths: the same text every time.

Functions lie in layers, one to a source file, and call popular functions of the next layers more
often than the others. Each takes a pseudo-random state, which decides whether it calls on or loops.
"""

from __future__ import annotations

import random
from itertools import accumulate

from .programs import SOURCES

# A word that many of the functions have in their names.
COMMON_WORD = "parse"

_ROLES = ("accept", "query", "index", "render", "compact", "flush")
_VERBS = (COMMON_WORD, "build", "check", "emit", "find", "load", "merge", "scan", "sort", "visit")
_NOUNS = ("block", "entry", "field", "graph", "index", "key", "page", "range", "table", "token")
_LAYER_SIZES = (len(_ROLES), 12, 24, 50, 100, 200, *[300] * 10)
_INLINED_SHARE = 0.25
_RECURSIVE_SHARE = 0.06
# Long enough that few samples fall on the way down, where each would make a node of its own.
_LOOP_TURNS = (10_000, 40_000)


def sources() -> dict[str, str]:
    """The text of each file, by its name."""
    chance = random.Random(1)
    layers = [
        [f"{chance.choice(_VERBS)}_{chance.choice(_NOUNS)}_{depth}_{i}" for i in range(size)]
        for depth, size in enumerate(_LAYER_SIZES)
    ]
    files = {name: (SOURCES / name).read_text() for name in ("maze.c", "maze.h")}
    files["functions.h"] = '#include "maze.h"\n\n' + "".join(
        f"__attribute__((noinline)) u64 {name}(u64);\n" for layer in layers for name in layer
    )
    include = '#include "functions.h"\n\n'
    entries = "".join(f'    {{"{role}", {name}}},\n' for role, name in zip(_ROLES, layers[0]))
    files["roles.c"] = f"{include}const struct role roles[ROLES] = {{\n{entries}}};\n"
    for depth, layer in enumerate(layers):
        below = [name for names in layers[depth + 1 : depth + 3] for name in names]
        chance.shuffle(below)
        popularity = list(accumulate(rank**-0.6 for rank in range(1, len(below) + 1)))
        functions = []
        for name in layer:
            count = chance.randint(2, 7) if below else 0
            callees = chance.choices(below, cum_weights=popularity, k=count) if below else []
            functions.append(_function(chance, name, callees, stop_share=0.02 * depth))
        files[f"layer{depth:02}.c"] = include + "\n".join(functions)
    return files


def _function(chance: random.Random, name: str, callees: list[str], stop_share: float) -> str:
    lines = ["state = advance(state);"]
    if chance.random() < _RECURSIVE_SHARE:
        lines += ["if ((state >> 32 & 3) != 0)", f"    return {name}(state) ^ state;"]
    weights = list(accumulate(1 / rank for rank in range(1, len(callees) + 1)))
    for callee, weight in zip(callees, weights):
        limit = round(weight / weights[-1] * (1 - stop_share) * 1024)
        lines += [f"if (state >> 54 < {limit})", f"    return {callee}(state) + {limit};"]
    step = chance.choice(("fold(state)", "state * state + 3"))
    lines += [
        f"for (int turn = 0; turn < {chance.randint(*_LOOP_TURNS)}; turn++)",
        f"    state = {step};",
        "return state;",
    ]
    body = "".join(f"    {line}\n" for line in lines)
    if chance.random() >= _INLINED_SHARE:
        return f"u64 {name}(u64 state) {{\n{body}}}\n"
    return (
        f"INLINED u64 do_{name}(u64 state) {{\n{body}}}\n\n"
        f"u64 {name}(u64 state) {{\n    return do_{name}(state);\n}}\n"
    )
