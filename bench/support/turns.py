"""Has a peer take its turn alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil


@contextmanager
def turn(pid: int) -> Iterator[None]:
    """Starts once the VM has stopped spinning, and ends once the process `pid` has."""
    time.sleep(0.01)
    yield
    process, deadline = psutil.Process(pid), time.monotonic() + 10
    while process.cpu_percent(interval=0.03) > 0:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.name()} is still busy after its turn")
