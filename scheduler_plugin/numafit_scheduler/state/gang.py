"""A PodGroup and the pods that name it."""

from numafit.kube.objects import PodGroup
from numafit_scheduler.pod import PodInfo


class Gang:
    """It lasts as long as the group or any member does, since they come and go in any order."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.group: PodGroup | None = None
        self.problem = ""  # why the group cannot be read
        self.members: dict[PodInfo, None] = {}
        self.joined_at = 0.0  # when the newest member came
        self._cleared_away = 0  # members that succeeded and were deleted while others still ran

    def __repr__(self) -> str:
        return f"Gang({self.key})"

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def quorum(self) -> int:
        return max(1, self.group.spec.min_member) if self.group else 1

    def join(self, pod: PodInfo, now: float) -> None:
        if self._cleared_away and not self.placed():
            self._cleared_away = 0
        self.members[pod], self.joined_at = None, now

    def leave(self, pod: PodInfo) -> None:
        del self.members[pod]
        self._cleared_away += self._has_succeeded(pod)
        if self._cleared_away and not any(member.node and not member.finished for member in self.members):
            self._cleared_away = 0

    def placed(self) -> list[PodInfo]:
        """The members that are bound, or about to be, and that stay."""
        return [pod for pod in self.members if pod.node and not (pod.terminating or pod.finished)]

    def succeeded(self) -> int:
        return self._cleared_away + sum(map(self._has_succeeded, self.members))

    @property
    def partial(self) -> bool:
        """Whether some members hold room that is of no use without the rest."""
        placed = len(self.placed())
        return placed > 0 and placed + self.succeeded() < self.quorum

    def _has_succeeded(self, pod: PodInfo) -> bool:
        """The members of an earlier group of the same name do not count."""
        if pod.phase != "Succeeded" or self.group is None:
            return False
        group = self.group.metadata
        return pod.placement.group == group.uid if pod.placement else pod.created >= group.creation_timestamp
