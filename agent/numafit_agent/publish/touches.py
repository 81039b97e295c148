"""Decides when to touch the NRT: to write it though the report has not changed, for the sake of scheduler-plugins.

That scheduler's cache takes in a node's NRT only on a timer, after the node has failed a pod, and when the fingerprint
matches the node's pods that are no longer Pending. Doing so wakes no pod. The pods that the old entry turned away wait
for the next update of any NRT, or else for five minutes. So an update has to come some seconds after the last change.
"""

import math
import random
from collections.abc import Sequence

from msgspec import Struct

from numafit.zones import Machine
from numafit_agent.scan.node_view import KnownPod


class CacheInputs(Struct, frozen=True):
    """A change in these leaves that cache behind. A pod that starts is such a change, though the report is the same."""

    machine: Machine
    pods: tuple[KnownPod, ...]  # those of the fingerprint that numafit did not bind, in the order of their names


class Touches:
    def __init__(self, delays: Sequence[float], interval: float) -> None:
        self._delays, self._interval = sorted(delays), interval
        self._inputs: CacheInputs | None = None
        self._after_change: list[float] = []
        self._periodic: float | None = None

    @property
    def next_at(self) -> float:
        return min([*self._after_change, self._periodic or math.inf])

    def published(self, inputs: CacheInputs | None, took_a_write: bool, now: float) -> None:
        """Call after each report. `inputs` is None without a fingerprint, as that cache then takes in no change."""
        if self._inputs is None:  # what changed while no agent ran shows only in the need for a write
            has_changed = took_a_write and inputs is not None and bool(inputs.pods)
        else:
            has_changed = inputs != self._inputs
        self._inputs = inputs
        if has_changed:
            self._after_change = [now + delay for delay in self._delays]
        if took_a_write or self._periodic is None:
            self.wrote(now)

    def wrote(self, now: float) -> None:
        """Any write serves for all the touches that are due."""
        self._after_change = [due for due in self._after_change if due > now]
        # Agents that start together must not go on writing together.
        self._periodic = now + self._interval * random.uniform(0.8, 1) if self._interval else math.inf
