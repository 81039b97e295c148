"""Lets a pod onto a node only if no claimant's plan is the worse for it, under any rule."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.cache.events import Change, Event
from numafit_scheduler.cache.index import Index
from numafit_scheduler.cache.indexes.reservations import Claim, Claims
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.cache.trial import Trial
from numafit_scheduler.framework.rule import Args, Objection, Rule
from numafit_scheduler.ledger import Fit
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.topology import Topology
from numafit_scheduler.rules.resources import Resources

CLAIMED = "the room is claimed"


class _Profiles(Index):
    """A claimant is judged by the rules of its own profile."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self.rules: dict[str, list[Rule]] = {}


class _ClaimRule(Rule):
    optional = False

    def __init__(self, cluster: ClusterState, args: Args) -> None:
        super().__init__(cluster, args)
        self._claims, self._profiles = cluster.index(Claims), cluster.index(_Profiles).rules

    def serve(self, scheduler_name: str, filters: Sequence[Rule]) -> None:
        """Totals and zones are left out, since `with_room` looks at those."""
        self._rules = [rule for rule in filters if not isinstance(rule, _ClaimRule | Resources | Topology)]
        self._profiles[scheduler_name] = self._rules

    def _rules_of(self, pod: PodInfo) -> list[Rule]:
        """Those of this profile stand in for another scheduler's."""
        return self._profiles.get(pod.spec.scheduler_name, self._rules)


class ClaimedRoom(_ClaimRule):
    """For the claimed node itself: the claimants are tried there with and without the pod."""

    name = "ClaimedRoom"
    wakes = frozenset({Change.CLAIM_ENDED, Change.POD_LEFT, Change.ZONES})

    def confirm(self, pod: PodInfo, node: NodeInfo) -> Objection | None:
        if not (self._claims and (claims := self._claims.against(pod, self._claims.on(node)))):
            return None
        if self._leave_too_little(claims, pod, node):
            return Objection(CLAIMED, f"by {claims[-1].unit.key}")
        passed = self._passed(node, claims)
        # The kubelet may admit the pod before the others have left, or after, and so into different zones.
        for first in (True, False) if passed else ():
            if lost := passed - self._passed(node, claims, pod, first):
                claimant = self.cluster.unit_of(min((loser for loser, _ in lost), key=lambda loser: loser.key))
                return Objection(CLAIMED, f"by {claimant.key}")
        return None

    def _leave_too_little(self, claims: Sequence[Claim], pod: PodInfo, node: NodeInfo) -> bool:
        """The usual answer, from the totals alone. A bare nomination gets the full test, as it may not even fit."""
        if not all(claim.unit in self._claims.by_unit for claim in claims):
            return False
        totals = self.cluster.index(Totals)
        freed, free = left_by(claims, node, totals), totals.free
        asked = [(resource, amount) for resource, amount in totals.must_fit(pod) if resource in free]
        return any(freed[r] < 0 <= free[r][node.slot] + freed[r] < amount for r, amount in asked)

    def _passed(
        self, node: NodeInfo, claims: Sequence[Claim], newcomer: PodInfo | None = None, first: bool = False
    ) -> set[tuple[PodInfo, Rule | None]]:
        """Each claimant that has room once everyone has left, paired with None and with each rule that it passes."""
        passed: set[tuple[PodInfo, Rule | None]] = set()
        with Trial(self.cluster) as trial:
            if newcomer and first:
                trial.place(newcomer, node)
            trial.vacate(node, leaving_for(claims, node))
            if newcomer and not first:
                trial.place(newcomer, node)
            for pod in self.cluster.time_limit.checking(with_room(self.cluster, claims, node)):
                passed.add((pod, None))
                for rule in self._rules_of(pod):
                    mask = rule.filter(pod)
                    if (mask is None or mask[node.slot]) and not rule.confirm(pod, node):
                        passed.add((pod, rule))
                trial.place(pod, node)
        return passed


class ClaimedDomains(_ClaimRule):
    """For the other nodes, from which a pod can still break a claimant's anti-affinity or take its volume."""

    name = "ClaimedDomains"
    wakes = frozenset({Change.CLAIM_ENDED, Change.POD_ARRIVED, Change.POD_LEFT})
    is_local = False

    def filter(self, pod: PodInfo) -> Mask | None:
        passes = None
        for _, harmful in self._harms(pod) if self._claims else ():
            passes = ~harmful if passes is None else passes & ~harmful
        return passes

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Objection, Mask]]:
        return ((Objection(CLAIMED, f"by {claim.unit.key}"), nodes & harmful) for claim, harmful in self._harms(pod))

    def after_evictions(self, pod: PodInfo) -> None:
        """An eviction can leave a claimant's spread constraint room for one more."""

    def is_helped(self, pod: PodInfo, event: Event) -> bool:
        """So can any pod that is like this one in its namespace, by coming or going."""
        return event.pod is None or event.pod.namespace == pod.namespace

    def _harms(self, pod: PodInfo) -> Iterator[tuple[Claim, Mask]]:
        claims = self._claims.with_any(bool if self._reaches_far(pod) else self._reaches_far)
        for claim in self.cluster.time_limit.checking(self._claims.against(pod, claims) if claims else ()):
            for rule in self._rules_of(next(iter(claim.seats))):
                if (harmful := rule.harms(pod, claim)) is not None and harmful.any():
                    yield claim, harmful

    def _reaches_far(self, pod: PodInfo) -> bool:
        return any(rule.reaches_far(pod) for rule in self._rules_of(pod) if not rule.is_local)


def leaving_for(claims: Iterable[Claim], node: NodeInfo) -> list[PodInfo]:
    return [pod for claim in claims for pod in claim.leaving.get(node, ())]


def left_by(claims: Sequence[Claim], node: NodeInfo, totals: Totals) -> Counter[str]:
    """How the node's free totals will have changed once these claims are met."""
    seats = (pod for claim in claims for pod in claim.by_node[node] if pod.pending and pod not in node.pods)
    return totals.freed_by(node, leaving_for(claims, node), seats)


def with_room(cluster: ClusterState, claims: Iterable[Claim], node: NodeInfo) -> Iterator[PodInfo]:
    """The claimants for which the node's totals and zones have room. The caller places each in turn."""
    totals = cluster.index(Totals)
    for pod in (pod for claim in claims for pod in claim.by_node[node] if pod.pending and pod not in node.pods):
        free, needs = totals.free, totals.must_fit(pod)
        if all(resource in free and free[resource][node.slot] >= amount for resource, amount in needs) and (
            node.outlook is None or isinstance(node.judge(pod.demand, takes_turns=True), Fit)
        ):
            yield pod
