"""Lets a pod onto a claimed node only if the claimants' plans are no worse for it."""

from collections.abc import Sequence

from numafit_scheduler.ledger import Fit
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Args, Objection, Rule
from numafit_scheduler.state.claims import Claim, Claims
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.events import Change, Event
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.state.totals import Totals
from numafit_scheduler.state.trial import Trial


class ClaimedRoom(Rule):
    name = "ClaimedRoom"
    optional = False
    wakes = frozenset({Change.CLAIM_ENDED, Change.POD_LEFT, Change.ZONES})

    def __init__(self, cluster: ClusterState, args: Args) -> None:
        super().__init__(cluster, args)
        self._claims, self._totals = cluster.index(Claims), cluster.index(Totals)

    def confirm(self, pod: PodInfo, node: NodeInfo) -> Objection | None:
        if not (claims := self._claims.on(node)):
            return None
        unit, now = self.cluster.unit_of(pod), self.cluster.clock()
        claims = [c for c in claims if c.unit is not unit and now < c.until and _priority(c, node) >= pod.priority]
        if not claims:
            return None
        claims.sort(key=lambda claim: -_priority(claim, node))
        seated = self._seated(node, claims)
        # The kubelet may admit the pod before the others have left, or after, and so into different zones.
        for first in (True, False):
            if losers := seated - self._seated(node, claims, pod, first):
                claimant = self.cluster.unit_of(min(losers, key=lambda loser: loser.key))
                return Objection("the room is claimed", f"by {claimant.key}")
        return None

    def is_helped(self, pod: PodInfo, event: Event) -> bool:
        return event.change is Change.CLAIM_ENDED or bool(event.node and self._claims.on(event.node))

    def _seated(
        self, node: NodeInfo, claims: Sequence[Claim], newcomer: PodInfo | None = None, first: bool = False
    ) -> set[PodInfo]:
        """The claimants that fit once everyone has left."""
        with Trial(self.cluster) as trial:
            if newcomer and first:
                trial.place(newcomer, node)
            trial.vacate(node, (pod for claim in claims for pod in claim.leaving))
            if newcomer and not first:
                trial.place(newcomer, node)
            seated = set()
            for pod in (pod for claim in claims for pod in claim.seats[node]):
                if pod.pending and self._has_room(pod, node):
                    trial.place(pod, node)
                    seated.add(pod)
            return seated

    def _has_room(self, pod: PodInfo, node: NodeInfo) -> bool:
        free, needs = self._totals.free, self._totals.must_fit(pod)
        if any(resource not in free or free[resource][node.slot] < amount for resource, amount in needs):
            return False
        return node.outlook is None or isinstance(node.judge(pod.demand, takes_turns=True), Fit)


def _priority(claim: Claim, node: NodeInfo) -> int:
    return max(pod.priority for pod in claim.seats[node])
