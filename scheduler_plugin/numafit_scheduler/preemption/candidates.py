"""The nodes on which departures could make room for one shape of pod, and the best of them."""

from collections.abc import Generator, Iterator

import numpy as np

from numafit.admission import Refused, admit
from numafit.zones import NodeState
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.planning.placer import Placer
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.preemption.draft import Draft
from numafit_scheduler.preemption.priorities import Priorities
from numafit_scheduler.preemption.victim_policy import VictimPolicy
from numafit_scheduler.preemption.victims import victims_on

POOL = 24  # how many nodes that would do are compared


class Candidates:
    """A node's victims are worked out once, and again only when the node or the draft's part of it has changed."""

    def __init__(self, placer: Placer, pod: PodInfo, policy: VictimPolicy, draft: Draft, rotation: int) -> None:
        self._placer, self._policy, self._draft = placer, policy, draft
        self._answering = placer.answering() if policy.evicts else placer.cluster.present.copy()
        self._nodes = self._hopeful(pod, rotation)
        self._victims: dict[NodeInfo, list[PodInfo]] = {}
        self._found_at: dict[NodeInfo, tuple[int, int]] = {}  # the node's revision, and the size of the draft
        self._outdated = list(draft.pods)[-POOL:]
        self._recent: list[PodInfo] = []  # enough victims to see a shared gang or budget; all would be quadratic

    def nominate(self, pod: PodInfo, is_local: bool) -> Generator[None, None, bool]:
        """Adds the pod to the draft where that costs least. It yields after each node, so that the search can pause."""
        victims, draft = self._victims, self._draft
        while True:
            while self._outdated or len(victims) < POOL:
                if (node := self._outdated.pop() if self._outdated else next(self._nodes, None)) is None:
                    break
                self._look_at(node, pod)
                yield
            if not victims:
                return False
            node = min(victims, key=lambda node: self._policy.cost(self._recent + victims[node]))
            self._outdated.append(node)
            # Under a rule that is not local, a member placed elsewhere may have changed the answer.
            revision, nominated = self._found_at[node]
            if revision == node.revision and (is_local or nominated == len(draft.nominations)):
                draft.add(pod, node, victims[node])
                self._recent = (self._recent + victims[node])[-POOL:]
                return True
            # It may change again during a pause, so its turn comes at once.
            before = self._policy.cost(victims[node])
            self._look_at(node, pod)
            if node in victims and self._policy.cost(victims[node])[:-1] <= before[:-1]:
                draft.add(pod, node, victims[node])
                return True

    def _look_at(self, node: NodeInfo, pod: PodInfo) -> None:
        self._victims.pop(node, None)
        machine = node.states.reported.machine if node.states else None
        if not node.exists or (machine and isinstance(admit(NodeState.idle(machine), pod.demand), Refused)):
            return
        if node in self._draft.pods:
            self._draft.stage([node])
        may_leave = node.slot < len(self._answering) and self._answering[node.slot]
        if (victims := victims_on(node, pod, self._placer, self._policy if may_leave else None)) is not None:
            self._victims[node], self._found_at[node] = victims, (node.revision, len(self._draft.nominations))

    def _hopeful(self, pod: PodInfo, rotation: int) -> Iterator[NodeInfo]:
        """Nodes whose totals would do, those with the least important pods first, and then the draft's own."""
        cluster, below = self._placer.cluster, self._policy.below
        totals, priorities = cluster.index(Totals), cluster.index(Priorities)
        lowest = priorities.lowest()
        hopeful = self._placer.could_pass(pod) & self._answering & (lowest < below)
        for resource, amount in cluster.time_limit.checking(totals.must_fit(pod)):
            hopeful &= totals.free.get(resource, 0) + priorities.requested_below(below, resource) >= float(amount)
        slots = hopeful.nonzero()[0]
        slots = np.roll(slots, rotation) if len(slots) > POOL else slots  # so that each search compares other nodes
        if nominated := cluster.nodes.get(pod.nominated):
            lowest[nominated.slot] = -np.inf
        nodes = [cluster.slots[slot] for slot in slots[np.argsort(lowest[slots], kind="stable")].tolist()]
        return iter(dict.fromkeys(nodes + list(self._draft.pods)))
