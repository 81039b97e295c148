"""Tells another exporter, which must not be fought, from somebody's edit, which is undone."""

import math
from collections import deque

# This many overwrites in this many seconds are a rival's.
WRITES, SECONDS = 4, 600
SHORTEST_PAUSE = 5


class Rival:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=WRITES)
        self._last, self._pause = -math.inf, 0.0

    def overwrote(self, now: float) -> None:
        silence = now - self._last
        if silence < self._pause:
            pause = max(self._pause, (WRITES - 1) * silence)
        elif silence < 2 * self._pause:  # it only seemed gone, since a write that changes nothing raises no event
            pause = 2 * self._pause
        else:
            self._times.append(now)
            pause = now - self._times[0]
            if len(self._times) < WRITES or pause > SECONDS:
                return
            self._times.clear()
        self._last, self._pause = now, min(max(pause, SHORTEST_PAUSE), SECONDS)

    def is_present(self, now: float) -> bool:
        """It counts as gone once it has missed a few of its turns."""
        return now < self._last + self._pause
