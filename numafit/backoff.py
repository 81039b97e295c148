"""How long to wait before trying again."""

import random


class Backoff:
    """Doubles up to a limit. The jitter keeps a cluster's agents from returning all at once after an outage."""

    def __init__(self, first: float, limit: float) -> None:
        self._first, self._limit, self._next = first, limit, first

    def delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._limit)
        return delay * random.uniform(0.75, 1.25)

    def reset(self) -> None:
        self._next = self._first
