"""Keeps CPython busy with a fixed mix of work on the standard library's own sources."""

import argparse
import ast
import collections
import decimal
import difflib
import inspect
import json
import pickle
import random
import re
import zlib

ROUNDS = 8


def compile_source(source: str) -> str:
    tree = ast.parse(source)
    compile(tree, "<workload>", "exec")
    return ast.unparse(tree)


def count_words(source: str) -> list[tuple[str, int]]:
    words = re.findall(r"[A-Za-z_]\w+", re.sub(r"#.*", "", source))
    return collections.Counter(words).most_common()


def serialise(words: list[tuple[str, int]]) -> None:
    records = [{"word": word, "count": count, "parts": word.split("_")} for word, count in words]
    for indent in (None, 2) * 3:
        text = json.dumps(records, indent=indent, sort_keys=True)
        zlib.compress(pickle.dumps(json.loads(text)))


def compare(before: str, after: str) -> None:
    list(difflib.unified_diff(before.splitlines(), after.splitlines()))
    difflib.SequenceMatcher(None, before[:6000], after[:6000]).ratio()


def sort_words(words: list[tuple[str, int]], generator: random.Random) -> None:
    sorted((word.lower(), generator.random()) for word, _ in generator.choices(words, k=30_000))


def sum_series() -> None:
    with decimal.localcontext(decimal.Context(prec=200)):
        sum(1 / decimal.Decimal(n).sqrt() for n in range(1, 500))


def main() -> None:
    generator = random.Random(0)
    sources = [inspect.getsource(module) for module in (argparse, difflib)]
    for source in sources * ROUNDS:
        compare(source, compile_source(source))
        words = count_words(source)
        serialise(words)
        sort_words(words, generator)
        sum_series()
        print(len(words), generator.random())


if __name__ == "__main__":
    main()
