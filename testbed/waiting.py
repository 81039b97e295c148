"""Waits on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

LONGEST_PAUSE = 0.5


def wait_for(check: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.05) -> T:
    """The first true result of `check`. It asks less often as time passes, to leave the CPU to what it waits for."""
    started = time.monotonic()
    while not (result := check()):
        if (waited := time.monotonic() - started) > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(max(interval, min(waited / 4, LONGEST_PAUSE)))
    return result
