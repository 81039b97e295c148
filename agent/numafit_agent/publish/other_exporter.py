"""Detects another exporter that writes the same NRT. The agent undoes a single edit, but gives way to an exporter."""

import math
from collections import deque

# This many overwrites in this many seconds are taken to come from another exporter.
WRITES, SECONDS = 4, 600
SHORTEST_PAUSE = 5


class OtherExporter:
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
        """The exporter counts as gone once a few of its regular writes have failed to come."""
        return now < self._last + self._pause
