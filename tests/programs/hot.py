"""Spends 200 ms in outer > inner, and prints the path of its perf map."""

import os
import time


def inner():
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        for _ in range(10000):
            pass


def outer():
    inner()


print(f"/tmp/perf-{os.getpid()}.map")
outer()
