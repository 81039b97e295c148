"""A PodGroup and the pods that name it."""

from collections.abc import Collection

from numafit.kube.objects import PodGroup
from numafit_scheduler.pod import PodInfo


class Gang:
    """It lasts as long as the group or any member does, since they come and go in any order.

    The members are kept sorted by state, so that a change to one costs the same in a gang of any size.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self.group: PodGroup | None = None
        self.problem = ""  # why the group cannot be read
        self.members: dict[PodInfo, None] = {}
        self.pending: dict[str, dict[PodInfo, None]] = {}  # by scheduler name
        self.joined_at = 0.0  # when the newest member came
        self._placed: dict[PodInfo, None] = {}
        self._on_nodes: set[PodInfo] = set()  # the placed ones, and those that are terminating
        self._succeeded: set[PodInfo] = set()
        self._cleared_away = 0  # members that succeeded and were deleted while others still ran

    def __repr__(self) -> str:
        return f"Gang({self.key})"

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def quorum(self) -> int:
        return max(1, self.group.spec.min_member) if self.group else 1

    def set_group(self, group: PodGroup | None, problem: str = "") -> None:
        before, self.group, self.problem = self.group, group, problem
        if not (before and group and before.metadata.uid == group.metadata.uid):
            self._succeeded = set(filter(self._has_succeeded, self.members))

    def join(self, pod: PodInfo, now: float) -> None:
        if not self._placed:
            self._cleared_away = 0
        self.members[pod], self.joined_at = None, now
        self.update(pod)

    def update(self, pod: PodInfo) -> None:
        """Call it whenever a member's node, phase or gates have changed, or it has begun to terminate."""
        self._unfile(pod)
        if pod.pending:
            self.pending.setdefault(pod.spec.scheduler_name, {})[pod] = None
        elif self._has_succeeded(pod):
            self._succeeded.add(pod)
        elif pod.node and not pod.finished:
            self._on_nodes.add(pod)
            if not pod.terminating:
                self._placed[pod] = None

    def leave(self, pod: PodInfo) -> None:
        del self.members[pod]
        self._cleared_away += pod in self._succeeded
        self._unfile(pod)
        if not self._on_nodes:
            self._cleared_away = 0

    def placed(self) -> Collection[PodInfo]:
        """The members that are bound, or about to be, and that stay. It follows later changes."""
        return self._placed.keys()

    def succeeded(self) -> int:
        return self._cleared_away + len(self._succeeded)

    @property
    def partial(self) -> bool:
        """Whether some members hold room that is of no use without the rest."""
        return bool(self._placed) and len(self._placed) + self.succeeded() < self.quorum

    def _unfile(self, pod: PodInfo) -> None:
        self._placed.pop(pod, None)
        self._on_nodes.discard(pod)
        self._succeeded.discard(pod)
        if pod in (pending := self.pending.get(pod.spec.scheduler_name, {})):
            del pending[pod]
            if not pending:
                del self.pending[pod.spec.scheduler_name]

    def _has_succeeded(self, pod: PodInfo) -> bool:
        """The members of an earlier group of the same name do not count."""
        if pod.phase != "Succeeded" or self.group is None:
            return False
        group = self.group.metadata
        return pod.placement.group == group.uid if pod.placement else pod.created >= group.creation_timestamp
