"""Decides when to touch the NRT: to write it though the report has not changed, for the sake of scheduler-plugins.

That scheduler's cache takes in a node's NRT only on a timer, after the node has failed a pod, and when the fingerprint
matches the node's pods that are no longer Pending. It does not then requeue the pods that it rejected. They wait for
the next update of any NRT, or else for five minutes. So an update has to come some seconds after the last change.
"""

import math
import random
from collections.abc import Sequence

from numafit_agent.report.fingerprint import CacheInputs


class Touches:
    def __init__(self, delays: Sequence[float], interval: float) -> None:
        self._delays, self._interval = sorted(delays), interval
        self._inputs: CacheInputs | None = None
        self._after_change: list[float] = []
        self._periodic: float | None = None

    @property
    def next_at(self) -> float:
        return min([*self._after_change, self._periodic or math.inf])

    def published(self, inputs: CacheInputs | None, was_written: bool, now: float) -> None:
        """Call after each report. `inputs` is None without a fingerprint, as that cache then takes in no change."""
        if self._inputs is None:  # if something changed while no agent ran, the first report needed a write
            has_changed = was_written and inputs is not None and bool(inputs.pods)
        else:
            has_changed = inputs != self._inputs
        self._inputs = inputs
        if has_changed:
            self._after_change = [now + delay for delay in self._delays]
        if was_written or self._periodic is None:
            self.wrote(now)

    def wrote(self, now: float) -> None:
        """Any write of the NRT counts as all the touches that are due by now."""
        self._after_change = [due for due in self._after_change if due > now]
        # Agents that start together must not go on writing together.
        self._periodic = now + self._interval * random.uniform(0.8, 1) if self._interval else math.inf
