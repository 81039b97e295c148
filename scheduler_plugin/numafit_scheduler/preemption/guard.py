"""The guard against starvation: which waiting gang may reserve room without evicting anyone. One at a time does."""

from collections.abc import Sequence

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.events import ClusterEvent, Event, Unit
from numafit_scheduler.cache.indexes.reservations import Reservations
from numafit_scheduler.gangs.gang import Gang
from numafit_scheduler.pod import PodInfo


class StarvationGuard:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._reservations = cluster, cluster.index(Reservations)
        self.waiting: dict[Unit, tuple[float, tuple[int, str]]] = {}  # when each gang is due, and its rank

    def join(self, gang: Gang, pods: Sequence[PodInfo], due: float) -> float:
        """Returns when the gang is due, which is earlier if it has been waiting."""
        rank = -max(pod.priority for pod in pods), min(pod.created for pod in pods)
        return self.waiting.setdefault(gang, (due, rank))[0]

    def leave(self, unit: Unit) -> None:
        if self.waiting.pop(unit, None) and (next_ := self._turn()):
            self._cluster.announce(Event(ClusterEvent.UNIT, unit=next_))

    def is_turn_of(self, gang: Gang) -> bool:
        return self._turn() is gang

    def _turn(self) -> Unit | None:
        """The gang that has such a reservation, or else the most important and then the oldest of those due."""
        now, reserved = self._cluster.clock(), self._reservations.by_unit
        due = {gang: (gang not in reserved, rank) for gang, (time, rank) in self.waiting.items() if time <= now}
        return min(due, key=due.__getitem__, default=None)
