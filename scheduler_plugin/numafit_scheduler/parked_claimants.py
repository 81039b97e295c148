"""Wakes parked units for what free room alone does not show: news of a claim, or a new chance to preempt."""

from collections.abc import Callable, Iterator, Sequence

from numafit_scheduler.plan.planner import Hold
from numafit_scheduler.state.claims import Claims
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import as_bits
from numafit_scheduler.state.events import Change, Event, Unit
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.state.priorities import Priorities
from numafit_scheduler.state.trial import Trial
from numafit_scheduler.state.zone_columns import ZoneColumns


class ParkedClaimants:
    def __init__(self, cluster: ClusterState, would_fit: Callable[[NodeInfo], Iterator[Unit]]) -> None:
        """`would_fit` gives the parked units for which a node has room."""
        self._cluster, self._would_fit = cluster, would_fit
        self._claims, self._priorities = cluster.index(Claims), cluster.index(Priorities)
        self._zones = cluster.index(ZoneColumns)
        self._levels: dict[int, set[Unit]] = {}  # by the priority below which they may evict
        self._unclear = 0  # a bit for each node whose next report may show new victims

    def park(self, unit: Unit, holds: Sequence[Hold]) -> None:
        for level in (hold.preempts_below for hold in holds if hold.preempts_below is not None):
            self._levels.setdefault(level, set()).add(unit)
            if self._priorities.any_below(level):
                self._unclear |= as_bits(self._zones.unsettled | ~self._zones.trusted)

    def remove(self, unit: Unit) -> None:
        for level, units in list(self._levels.items()):
            units.discard(unit)
            if not units:
                del self._levels[level]

    def woken_by(self, events: Sequence[Event]) -> Iterator[Unit]:
        levels = [level for level in self._levels if self._priorities.any_below(level)]
        if not (levels or self._claims.by_unit):
            return
        chances: dict[tuple[NodeInfo, int], None] = {}
        for event in events:
            if (node := event.node) and event.change in (Change.POD_LEFT, Change.ZONES, Change.CLAIM_ENDED):
                if event.change is not Change.CLAIM_ENDED:
                    yield from (claim.unit for claim in self._claims.on(node) if claim.unit in self._claims.by_unit)
                chances.update({(node, level): None for level in levels if self._is_new_chance(event, node, level)})
                if node.outlook and node.outlook.settled:
                    self._unclear &= ~(1 << node.slot)
        for node, level in chances:
            if lower := [pod for pod in node.pods if pod.priority < level]:
                with Trial(self._cluster) as trial:
                    trial.vacate(node, lower)
                    woken = self._levels[level].intersection(self._would_fit(node))
                yield from woken

    def _is_new_chance(self, event: Event, node: NodeInfo, level: int) -> bool:
        """The end of a pod that could have been evicted anyway changes nothing."""
        if event.change is Change.ZONES:
            return bool(self._unclear >> node.slot & 1)
        return event.pod is None or event.pod.priority >= level
