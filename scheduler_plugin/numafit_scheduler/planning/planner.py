"""Plans a unit, a pod or a whole gang, and commits what it can place."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from math import inf

from msgspec import Struct

from numafit.resources import parse_total
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Table
from numafit_scheduler.cache.events import Unit
from numafit_scheduler.cache.indexes.reservations import Reservation
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.time_limit import OutOfTime
from numafit_scheduler.cache.trial import Placement, Trial
from numafit_scheduler.config import GANGS, GangArgs, Profile
from numafit_scheduler.framework.rule import Reason, Rule
from numafit_scheduler.gangs.gang import Gang
from numafit_scheduler.planning.diagnosis import Diagnosis
from numafit_scheduler.planning.gang_search import GangSearch, shapes_of
from numafit_scheduler.planning.placer import Placer
from numafit_scheduler.pod import PodInfo

# The CPU time that one attempt may take. An ordinary pod needs under a millisecond. The most is well within a lease.
BUDGET_SECONDS = 0.2
BUDGET_PER_MEMBER = 0.002
MAX_BUDGET_SECONDS = 4.0


class Failure(Struct, frozen=True):
    """Pods that stay Pending, what to tell their owner, and what could change that."""

    pods: Sequence[PodInfo]
    reason: Reason
    message: str
    diagnoses: Sequence[Diagnosis] = ()  # the first is the one that the message gives
    narrowed_by: Sequence[tuple[Rule, PodInfo]] = ()  # every rule that filtered, with the pod that it filtered for
    missing: int = 0  # how many more members would have to fit for the gang to start
    lacks_totals: bool = False  # any pod's end may help, whatever it frees
    preempts_below: int | None = None  # the priority of the pods that it may evict
    until: float = inf  # when time alone ends it
    awaits_binds: Collection[PodInfo] = ()  # pods that it could evict, were they not still being bound
    summary: str = ""  # what the message says of a gang before it goes through the nodes

    @property
    def lacks_room(self) -> bool:
        return self.reason in (Reason.UNSCHEDULABLE, Reason.WAITING_FOR_TOPOLOGY)

    @property
    def blocked_by_zones(self) -> bool:
        """Whether kube-scheduler would bind the pod that did not fit, so that an autoscaler adds no node for it."""
        return self.lacks_room and any(each.blocked_by_zones for each in self.diagnoses[:1])

    def wanted(self, unit: Unit) -> tuple[Sequence[PodInfo], int]:
        """The pods to make room for, and how many of them: a gang's quorum, or else one pod."""
        if isinstance(unit, Gang) and self.missing:
            return self.pods, min(unit.quorum - len(unit.placed()), len(self.pods))
        return self.pods[:1], 1


class Plan(Struct, frozen=True):
    placements: Sequence[Placement] = ()
    failures: Sequence[Failure] = ()


class Planner:
    def __init__(self, cluster: ClusterState, profiles: Iterable[Profile]) -> None:
        self.cluster = cluster
        self.placers = {profile.name: Placer(cluster, profile) for profile in profiles}
        self.tries = 1  # how many budgets an attempt gets, for a caller that will not try again
        self._totals = cluster.index(Totals)

    def placer_of(self, pod: PodInfo) -> Placer:
        return self.placers[pod.spec.scheduler_name]

    def is_ours(self, pod: PodInfo) -> bool:
        return pod.spec.scheduler_name in self.placers

    def pending(self, unit: Unit) -> list[PodInfo]:
        """The pods of a unit that are ours to place now."""
        if isinstance(unit, Gang):
            return [pod for name, pods in unit.pending.items() if name in self.placers for pod in pods]
        return [unit] if self.count_pending(unit) else []

    def count_pending(self, unit: Unit) -> int:
        """It takes the same time for a gang of any size."""
        if isinstance(unit, Gang):
            return sum(len(pods) for name, pods in unit.pending.items() if name in self.placers)
        return int(unit.pending and self.is_ours(unit) and not unit.group)

    def lacks_members(self, unit: Unit) -> bool:
        """Whether it is a gang that could not start even if there were room for everyone."""
        if not isinstance(unit, Gang):
            return False
        profiles = (self.placers[name].profile for name in unit.pending if name in self.placers)
        present = self.count_pending(unit) + len(unit.placed()) + unit.succeeded()
        return all(GANGS in each.filters for each in profiles) and (unit.spec is None or present < unit.quorum)

    def would_have_min_resources(self, reservation: Reservation) -> bool:
        """Once the reservation's victims have left."""
        with Trial(self.cluster) as trial, suppress(ValueError):
            for node in {**reservation.by_node, **reservation.leaving}:
                trial.remove_pods(node, reservation.leaving.get(node, ()))
            return not _short_resource(reservation.unit, self._totals.free)
        return False

    def could_have_min_resources(self, gang: Gang) -> bool:
        """If every pod ended."""
        with suppress(ValueError):
            return not _short_resource(gang, self._totals.allocatable)
        return False

    def budget(self, members: int) -> float:
        return self.tries * min(BUDGET_SECONDS + BUDGET_PER_MEMBER * (members - 1), MAX_BUDGET_SECONDS)

    def out_of_time(self, pods: Sequence[PodInfo]) -> Failure:
        whose = "the pod's" if len(pods) == 1 else "the members'"
        took = f"planning takes more than its budget of {self.budget(len(pods)) / self.tries:.2g} s of CPU time"
        message = f"{took}: {whose} containers, constraints or volumes may be too many"
        return Failure(pods, Reason.SCHEDULER_ERROR, message)

    def timeout(self, gang: Gang, member: PodInfo) -> float:
        """No time at all would let one slow bind evict a gang, so 0 means unset."""
        seconds, args = gang.spec.timeout_seconds if gang.spec else 0, self.placer_of(member).profile.gang_args
        return seconds or args.permit_waiting_time_seconds or GangArgs().permit_waiting_time_seconds

    def plan(self, unit: Unit) -> Plan:
        """What it places is charged at once, and is to be bound or withdrawn."""
        with Trial(self.cluster) as trial:
            failures = self.try_out(unit, trial)
            return Plan(trial.commit(), failures)

    def would_place(self, unit: Unit) -> bool:
        with Trial(self.cluster) as trial:
            return not self.try_out(unit, trial) or trial.depth > 0

    def try_out(self, unit: Unit, trial: Trial) -> list[Failure]:
        """Leaves the placements in the trial."""
        pods, depth = self.pending(unit), trial.depth
        try:
            with self.cluster.time_limit.of(self.budget(len(pods))):
                return self._place(unit, pods, trial)
        except OutOfTime:
            trial.undo_to(depth)
            return [self.out_of_time(pods)]

    def _place(self, unit: Unit, pods: list[PodInfo], trial: Trial) -> list[Failure]:
        if isinstance(unit, Gang) and pods and GANGS in self.placer_of(pods[0]).profile.filters:
            pods.sort(key=lambda pod: (-pod.priority, pod.created, pod.name))
            if failure := self._place_quorum(unit, pods, trial):
                return [failure]
            placed = {placement.pod for placement in trial.placements}
            pods = [pod for pod in pods if pod not in placed]
        return self._place_each(pods, trial)

    def _place_each(self, pods: list[PodInfo], trial: Trial) -> list[Failure]:
        failures = []
        for shape in shapes_of(pods, self.placer_of) if len(pods) > 1 else [pods]:
            for index, pod in enumerate(shape):
                search = self.placer_of(pod).search(pod)
                if node := next(search.nodes(), None):
                    search.place(trial, node)
                    continue
                diagnosis, alike = search.diagnose(), search.is_local
                held, rules = shape[index:] if alike else [pod], [(rule, pod) for rule in search.rules]
                failures += [Failure(held, diagnosis.reason, str(diagnosis), [diagnosis], rules, until=diagnosis.until)]
                if alike:
                    break
        return failures

    def _place_quorum(self, gang: Gang, pods: list[PodInfo], trial: Trial) -> Failure | None:
        if gang.spec is None:
            problem = f"cannot be read: {gang.problem}" if gang.problem else "does not exist"
            return Failure(pods, Reason.WAITING_FOR_GANG, f'the PodGroup "{gang.name}" {problem}')
        placed = len(gang.placed())
        need = min(gang.quorum - placed, len(pods))
        if need <= 0:
            return None
        if failure := self._await_members(gang, pods, placed):
            return failure
        if not (placed or gang.succeeded()) and (failure := self._check_min_resources(gang, pods, need)):
            return failure
        search = GangSearch(trial, self.placer_of)
        if search.run(pods, need):
            return None
        obstacle = search.obstacle
        assert obstacle
        fit = f'{placed + search.most_placed} of the {placed + need} members that the gang "{gang.name}" needs fit'
        message = f'{fit}; for "{obstacle.pod.name}", {obstacle}'
        summary = f'{fit}; there is no place for "{obstacle.pod.name}"'
        until = max((each.until for each in search.waits), default=inf)
        diagnoses, missing = [obstacle, *search.waits], need - search.most_placed
        return Failure(pods, search.reason, message, diagnoses, [*search.rules], missing, until=until, summary=summary)

    def _await_members(self, gang: Gang, pods: list[PodInfo], placed: int) -> Failure | None:
        """Members that have succeeded count, so that a late replacement is not left waiting for them."""
        present, succeeded = placed + len(pods), gang.succeeded()
        if present >= gang.quorum:
            return None
        gated = sum(pod.unplaced and not pod.pending for pod in gang.members)
        message = f'the gang "{gang.name}" has {present} of the {gang.quorum} members that it needs'
        message += f", and {gated} more behind scheduling gates" if gated else ""
        if present + succeeded < gang.quorum:
            return Failure(pods, Reason.WAITING_FOR_GANG, message)
        # After a whole run has ended, these are either its last few pods or the first of a new run. Time tells.
        until = gang.joined_at + self.timeout(gang, pods[0])
        if not placed and succeeded >= gang.quorum and self.cluster.clock() < until:
            return Failure(pods, Reason.WAITING_FOR_GANG, message, until=until)
        return None

    def _check_min_resources(self, gang: Gang, pods: list[PodInfo], need: int) -> Failure | None:
        try:
            short = _short_resource(gang, self._totals.free)
        except ValueError as error:
            message = f'the minResources of the gang "{gang.name}" cannot be read: {error}'
            return Failure(pods, Reason.WAITING_FOR_GANG, message)
        message = f'the gang "{gang.name}" needs {short} (minResources), and the cluster has less free'
        return Failure(pods, Reason.UNSCHEDULABLE, message, missing=need, lacks_totals=True) if short else None


def _short_resource(unit: Unit, amounts: Table[str]) -> str:
    """The first of a gang's minResources of which all nodes together have too little, with its quantity."""
    for resource, quantity in unit.spec.min_resources.items() if isinstance(unit, Gang) and unit.spec else ():
        column = amounts.get(resource)
        if parse_total(resource, quantity) > (0 if column is None else float(column.sum(where=column > 0))):
            return f"{quantity} {resource}"
    return ""
