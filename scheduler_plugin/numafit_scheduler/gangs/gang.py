"""A gang: what it asks for, in whichever form it was declared, and the pods that belong to it."""

from collections.abc import Collection

from msgspec import Struct

from numafit.quantity import Quantity
from numafit_scheduler.pod import PodInfo


class GangSpec(Struct, frozen=True):
    uid: str
    created: str
    quorum: int
    min_resources: dict[str, Quantity] = {}  # what must be free in the whole cluster before it first starts
    timeout_seconds: int = 0  # for which it may stay partly bound; 0 leaves that to the profile
    evicts_incomplete: bool = False  # its bound members are evicted when that time is up


class Gang:
    """It lasts as long as the group or any member does, since they come and go in any order.

    The members are kept sorted by state, so that a change to one costs the same in a gang of any size.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self.spec: GangSpec | None = None
        self.declaration: object = None  # the API object behind the spec, for whoever writes its status
        self.problem = ""  # why that cannot be read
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
        return self.spec.quorum if self.spec else 1

    def declare(self, spec: GangSpec | None, declaration: object = None, problem: str = "") -> None:
        before, self.spec, self.declaration, self.problem = self.spec, spec, declaration, problem
        if not (before and spec and before.uid == spec.uid):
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
        if pod.phase != "Succeeded" or self.spec is None:
            return False
        return pod.placement.group == self.spec.uid if pod.placement else pod.created >= self.spec.created
