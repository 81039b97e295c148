"""The units that are ready to be tried, in an order that lets none of them starve."""

import heapq
from collections.abc import Iterator
from itertools import count

from numafit_scheduler.cache.events import Unit

GRACE_SECONDS = 0.016  # of retries that fail, before they have to make way
LEAST_SECONDS = 0.001  # what an attempt counts for at least
SHARE = 4  # how much more time the others then get than those retries took

_Rank = tuple[bool, int, str, int]


class ActiveQueue:
    """Units are taken by priority and then age, so freed room goes to the first in line.

    Old pods that are woken again and again, and fail each time, would keep everyone behind them waiting. So the time
    that such retries take is owed to the units that have failed least often, new ones first.
    """

    def __init__(self) -> None:
        self._ranks: dict[Unit, _Rank] = {}
        self._failures: dict[Unit, int] = {}  # attempts in a row that placed nothing
        # Both heaps keep the entries of units that have gone, until they come to the top or become too many.
        self._by_rank: list[tuple[_Rank, Unit]] = []
        self._by_failures: list[tuple[int, _Rank, Unit]] = []
        self._owed = -GRACE_SECONDS
        self._serial = count()

    def __contains__(self, unit: Unit) -> bool:
        return unit in self._ranks

    def __iter__(self) -> Iterator[Unit]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def add(self, unit: Unit, is_urgent: bool, priority: int, created: str) -> None:
        self._ranks[unit] = rank = (not is_urgent, -priority, created, next(self._serial))
        heapq.heappush(self._by_rank, (rank, unit))
        heapq.heappush(self._by_failures, (self._failures.get(unit, 0), rank, unit))
        if max(len(self._by_rank), len(self._by_failures)) > 2 * len(self._ranks) + 64:
            self._by_rank = sorted((rank, unit) for unit, rank in self._ranks.items())
            self._by_failures = sorted((self._failures.get(unit, 0), rank, unit) for rank, unit in self._by_rank)

    def ranks_at_least(self, unit: Unit, is_urgent: bool, priority: float) -> bool:
        return unit in self._ranks and self._ranks[unit][:2] <= (not is_urgent, -priority)

    def failures(self, unit: Unit) -> int:
        return self._failures.get(unit, 0)

    def remove(self, unit: Unit) -> None:
        self._ranks.pop(unit, None)

    def forget(self, unit: Unit) -> None:
        self.remove(unit)
        self._failures.pop(unit, None)

    def pop(self) -> Unit | None:
        if not self._ranks:
            self._by_rank, self._by_failures, self._owed = [], [], -GRACE_SECONDS
            return None
        while True:
            rank, unit = heapq.heappop(self._by_failures)[1:] if self._owed > 0 else heapq.heappop(self._by_rank)
            if self._ranks.get(unit) is rank:
                del self._ranks[unit]
                return unit

    def note_attempt(self, unit: Unit, has_placed: bool, seconds: float) -> None:
        """For the unit that was popped last."""
        failures, seconds = self._failures.pop(unit, 0), max(seconds, LEAST_SECONDS)
        if not has_placed:
            self._failures[unit] = failures + 1
        if self._owed > 0:
            self._owed -= seconds / SHARE
        elif failures and not has_placed:
            self._owed += seconds
