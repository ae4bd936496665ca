"""The keys that the browser row presses, and what is measured around them."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from . import maze, terminal
from .errors import Failure
from .process import Command, progress
from .table import Figure, seconds
from .terminal import Terminal

IDLE_SECONDS = 2

_VIEWS = {
    "1": "top-down",
    "2": "bottom-up",
    "3": "flat",
    "4": "flame",
    "5": "timeline",
    "6": "threads",
}
_VIEWS_OF_FUNCTIONS = "1234"
_WALK = (
    *["Down"] * 4,
    *["Right", "Down"] * 4,
    *["Left", "Up"] * 4,
    *["Up"] * 4,
)
# The browser shows this for as long as a filter or a switch is in force.
_FILTERED = "u undoes"


class Kind(Enum):
    """Keys that share a line of the table: its title, and their target in seconds."""

    SOURCE = "cursor key at 160x50, source pane", 0.016
    CALLERS = "cursor key at 160x50, callers pane", 0.016
    SMALL = "cursor key at 80x24", 0.016
    VIEW = "change of view", 0.25
    FILTER = "change of filter", 0.25
    LOOPS = "loops, the first time", None

    def __init__(self, title: str, target: float | None) -> None:
        self.title = title if target is None else f"{title} (target {target * 1000:g} ms)"
        self.target = target


@dataclass(frozen=True)
class Press:
    kind: Kind
    name: str
    time: float


@dataclass(frozen=True)
class Visit:
    """One pass through all the keys. Every visit presses the same ones in the same order."""

    first_screen: float
    first_memory: int
    peak_memory: int
    idle_cpu: float
    presses: list[Press]


def visit(analyze: Command, show_keys: bool) -> Visit:
    with terminal.running(analyze, 160, 50) as screen:
        first_memory = screen.peak_memory()
        wide = _Typist(screen, show_keys)
        wide.change_views()
        wide.change_filters()
        wide.show_loops()
        wide.walk(Kind.SOURCE)
        screen.press("c")
        wide.walk(Kind.CALLERS)
        idle_cpu, peak_memory = screen.idle_cpu(IDLE_SECONDS), screen.peak_memory()
    with terminal.running(analyze, 80, 24) as small_screen:
        small = _Typist(small_screen, show_keys)
        small.walk(Kind.SMALL)
    presses = wide.presses + small.presses
    return Visit(screen.first_screen, first_memory, peak_memory, idle_cpu, presses)


def latency(visits: Sequence[Visit], kind: Kind) -> Figure:
    """The median and the worst of a kind's presses, each taken as its median over the visits."""
    times = [
        (statistics.median(press.time for press in same), same[0].name)
        for same in zip(*(each.presses for each in visits))
        if same[0].kind is kind
    ]
    worst, name = max(times)
    if len(times) == 1:
        return seconds(worst)
    median = statistics.median(time for time, _ in times)
    verdict = ", over the target" if kind.target is not None and worst > kind.target else ""
    return Figure(f"median {seconds(median).text}, worst {seconds(worst).text} ({name}){verdict}")


class _Typist:
    """Presses keys, and checks on the screen that a fast key was not one that was refused."""

    def __init__(self, screen: Terminal, show_keys: bool) -> None:
        self.presses: list[Press] = []
        self._screen = screen
        self._show_keys = show_keys
        self._view = "1"

    def walk(self, kind: Kind) -> None:
        for view in _VIEWS:
            self._go_to(view)
            screens = set()
            for key in _WALK:
                self._time(kind, key)
                screens.add(self._screen.text())
            self._check(len(screens) > 1, "the cursor keys")

    def change_views(self) -> None:
        for key in "23mm456mm71":
            before = self._screen.text()
            self._time(Kind.VIEW, key)
            self._check(self._screen.text() != before, f"`{key}`")
            self._view = self._view if key == "m" else key

    def change_filters(self) -> None:
        for view in _VIEWS:
            self._go_to(view)
            for key in "fxdIR" if view in _VIEWS_OF_FUNCTIONS else "IR":
                self._filter(key)
                self._undo(key)
            self._filter("b")
            self._filter("b", "`b` again")
            self._time(Kind.FILTER, "u", "`u` after `b` again")
            self._undo("b")
            self._type("t10s..40s")
            self._filter("Enter", "`t`")
            self._undo("t")
        for view in _VIEWS_OF_FUNCTIONS:
            self._go_to(view)
            self._type(f"/{maze.COMMON_WORD}")
            self._time(Kind.FILTER, "Enter", "`/`")
            self._check(f"/{maze.COMMON_WORD}: " in self._screen.text(), "`/`")
            self._screen.press("Backspace")
            self._check(f"/{maze.COMMON_WORD}: " not in self._screen.text(), "Backspace")

    def show_loops(self) -> None:
        self._go_to("1")
        self._time(Kind.LOOPS, "L")
        self._check("[loops]" in self._screen.text(), "`L`")
        self._undo("L")

    def _filter(self, key: str, name: str = "") -> None:
        self._time(Kind.FILTER, key, name)
        self._check(_FILTERED in self._screen.text(), name or f"`{key}`")

    def _undo(self, key: str) -> None:
        self._time(Kind.FILTER, "u", f"`u` after `{key}`")
        self._check(_FILTERED not in self._screen.text(), "`u`")

    def _go_to(self, view: str) -> None:
        self._screen.press(view)
        self._view = view

    def _type(self, text: str) -> None:
        for key in text:
            self._screen.press(key)

    def _time(self, kind: Kind, key: str, name: str = "") -> None:
        name = f"{name or f'`{key}`'} in {_VIEWS.get(self._view, 'info')}"
        press = Press(kind, name, self._screen.press(key))
        self.presses.append(press)
        if self._show_keys:
            progress(f"{press.time * 1000:8.1f} ms  {kind.name.lower():8} {name}")

    def _check(self, worked: bool, keys: str) -> None:
        if not worked:
            progress(self._screen.text())
            raise Failure(f"{keys} had no effect in {_VIEWS.get(self._view, 'info')}")
