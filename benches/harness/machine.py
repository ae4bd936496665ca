"""Describes the machine, for the line above the table."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from . import paranoid
from .process import output


def describe() -> str:
    model = re.search(r"^Model name:\s*(.+)", output(["lscpu"]), re.MULTILINE)
    sources = Path("/sys/bus/event_source/devices")
    has_pmu = any(sources.glob("cpu*")) or any(sources.glob("armv*"))
    return ", ".join(
        [
            f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'an unknown CPU'}",
            platform.machine(),
            "with a PMU" if has_pmu else "no PMU",
            f"Linux {platform.release()}",
            f"{paranoid.SETTING.name} {paranoid.SETTING.read_text().strip()}",
            "as root" if os.geteuid() == 0 else "unprivileged",
        ]
    )
