"""Chooses who must leave one node for a pod to fit there: the least important, and the fewest."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from numafit.bits import union
from numafit_scheduler.plan.placer import Placer
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.budgets import Budgets
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.state.trial import Trial

Cost = tuple[Any, ...]

_DAEMON_LABEL = "pod-template-generation"  # which only the DaemonSet controller sets


class Leavers:
    """Who may be counted on to leave, and what it costs."""

    below: float  # only pods of lower priority than this

    def includes(self, pod: PodInfo) -> bool:
        return pod.priority < self.below and not pod.assumed

    def dearest_first(self, pods: Sequence[PodInfo]) -> list[PodInfo]:
        """Of equals the small come first, so that fewer and larger pods are left to go."""
        return sorted(pods, key=lambda pod: (_dearness(self.cost([pod])[:-1]), _size(pod), pod.created))

    def cost(self, pods: Collection[PodInfo]) -> Cost:
        """Its last element only breaks ties."""
        raise NotImplementedError


class Evicted(Leavers):
    """kube-scheduler's order: budgets violated, highest priority, number, sum of priorities, then the youngest."""

    def __init__(self, cluster: ClusterState, below: int) -> None:
        self.below, self._cluster, self._budgets = below, cluster, cluster.index(Budgets)

    def dearest_first(self, pods: Sequence[PodInfo]) -> list[PodInfo]:
        ordered = super().dearest_first(pods)
        protected = self._budgets.violated_by(ordered)
        return sorted(ordered, key=lambda pod: pod not in protected)

    def cost(self, pods: Collection[PodInfo]) -> Cost:
        lost = [pod.priority for pod in {*pods, *self._stranded(pods)}]
        oldest = min((pod.created for pod in pods), default="")
        violations = len(self._budgets.violated_by(pods))
        return violations, max(lost, default=-(1 << 32)), len(lost), sum(lost), [-ord(char) for char in oldest]

    def _stranded(self, pods: Collection[PodInfo]) -> Iterator[PodInfo]:
        """A gang that is taken below its quorum is lost whole."""
        for key, count in Counter(pod.group for pod in pods if pod.group).items():
            gang = self._cluster.gangs[key]
            placed = gang.placed()
            if 0 <= len(placed) + gang.succeeded() - gang.quorum < count:
                yield from placed


class Ending(Leavers):
    """For a claim that evicts nobody. A pod that is never restarted is the likelier to end."""

    below = float("inf")

    def includes(self, pod: PodInfo) -> bool:
        return pod.uid == pod.kubelet_uid and _DAEMON_LABEL not in pod.labels

    def cost(self, pods: Collection[PodInfo]) -> Cost:
        lasting = sum(pod.spec.restart_policy == "Always" for pod in pods)
        return lasting, len(pods), max((pod.created for pod in pods), default="")


def victims_on(node: NodeInfo, pod: PodInfo, placer: Placer, leavers: Leavers) -> list[PodInfo] | None:
    """None if no eviction there would do. Pods that are terminating go anyway, and are not among the victims."""
    staying = (other for other in node.pods if other.node and not other.terminating)
    candidates = leavers.dearest_first(list(filter(leavers.includes, staying)))

    def fits(victims: Sequence[PodInfo]) -> bool:
        with Trial(placer.cluster) as trial:
            trial.vacate(node, victims)
            return placer.search(pod).accepts(node)

    if not fits(candidates):
        return None
    found = []
    for order in _orders(node, candidates):
        victims = list(order)
        for candidate in order:
            if fits(rest := [victim for victim in victims if victim is not candidate]):
                victims = rest
        found.append(victims)
        if len(victims) < 2 and victims == candidates[len(candidates) - len(victims) :]:
            break  # nobody, or the cheapest of all
    return min(found, key=leavers.cost)


def _orders(node: NodeInfo, candidates: list[PodInfo]) -> list[tuple[PodInfo, ...]]:
    """In which to spare them. Sparing the dearest first can commit to a dearer zone, so each zone is tried."""
    orders = [tuple(candidates)]
    if node.outlook:
        machine = node.outlook.reported.machine
        zones = {pod: union(held.zones(machine) for held in node.ledger.holdings(pod)) for pod in candidates}
        for zone in range(len(machine.zone_ids)):
            orders.append(tuple(sorted(candidates, key=lambda pod: zones[pod] >> zone & 1)))
    return list(dict.fromkeys(orders))


def _dearness(cost: Cost) -> list[int]:
    return [-part for part in cost]


def _size(pod: PodInfo) -> tuple[int, int, int]:
    whole = pod.demand.pod
    return sum(count for _, count in whole.devices), whole.cpus, sum(amount for _, amount in pod.demand.totals)
