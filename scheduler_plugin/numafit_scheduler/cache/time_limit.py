"""Bounds the CPU time that one step may take, so that no pod can stall the loop."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import inf
from typing import TypeVar

PRECISION_SECONDS = 0.005

T = TypeVar("T")


class OutOfTime(Exception):
    pass


class _CpuClock:
    """Asking for the CPU time is a system call, so between calls the wall clock stands in for it."""

    def __init__(self) -> None:
        self._asked_at = self._offset = -inf

    def read(self) -> float:
        now = time.monotonic()
        if now - self._asked_at > PRECISION_SECONDS:
            self._asked_at, self._offset = now, time.thread_time() - now
        return now + self._offset


class TimeLimit:
    """Code whose cost a pod's author controls calls `check`, at points where nothing is half changed.

    It counts CPU time, so a process that is paused or throttled is not taken for a slow pod.
    """

    def __init__(self) -> None:
        self.cpu_clock: Callable[[], float] = _CpuClock().read
        self._until = inf

    @contextmanager
    def of(self, seconds: float) -> Iterator[None]:
        before, self._until = self._until, self.cpu_clock() + seconds
        try:
            yield
        finally:
            self._until = before

    def check(self) -> None:
        if self._until < inf and self.cpu_clock() > self._until:
            raise OutOfTime

    def checking(self, items: Iterable[T]) -> Iterator[T]:
        """With a check between each item and the next."""
        for index, item in enumerate(items):
            if index:
                self.check()
            yield item
