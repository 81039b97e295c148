"""Katalyst's `dynamic` policies, delivered by prediction: a stock kubelet cannot be told where to put a pod."""

from collections.abc import Iterable, Sequence

import numpy as np

from numafit.admission import Admitted, admit
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.cache.events import Change
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.framework.rule import Objection, Rule, Why
from numafit_scheduler.ledger import Fit
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.columns import needs_of
from numafit_scheduler.rules.numa.policy import NumaPolicy, breach, unfit_kubelet
from numafit_scheduler.rules.numa.policy_index import NumaPolicies, Terms
from numafit_scheduler.rules.numa.topology import Topology, TopologyArgs


class NumaBinding(Rule):
    """To a profile this is part of the topology rule."""

    name, weight, args_type = Topology.name, Topology.weight, TopologyArgs
    wakes = frozenset({Change.ZONES, Change.POD_LEFT})
    counts_room = True

    def __init__(self, cluster: ClusterState, args: TopologyArgs) -> None:
        super().__init__(cluster, args)
        self._policies, self._args = cluster.index(NumaPolicies), args

    def serve(self, scheduler_name: str, filters: Sequence[Rule]) -> None:
        if (args := self._args).resource_plugin_policy == "dynamic":
            self._policies.terms[scheduler_name] = Terms(frozenset(args.aligned_resources), args.dynamic_namespaces)

    def filter(self, pod: PodInfo) -> Mask | None:
        try:
            policy = self._policies.policy_of(pod)
        except ValueError:
            return np.zeros(self.cluster.size, np.bool_)
        if policy is None or not policy.exclusive:
            return None
        asked = (resource for resource, _ in needs_of(pod.demand.containers[policy.main]))
        return self._policies.with_vacant_zone(self._policies.aligned(pod).intersection(asked))

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Objection, Mask]]:
        try:
            self._policies.policy_of(pod)
        except ValueError as error:
            yield Objection(str(error), why=Why.UNSUPPORTED), nodes
        else:
            yield Objection("no zone is unused, as numa_exclusive needs"), nodes

    def after_evictions(self, pod: PodInfo) -> None:
        """Evictions can empty a zone."""

    def confirm(self, pod: PodInfo, node: NodeInfo) -> Objection | None:
        policy = self._policies.policy_of(pod)
        if policy is None and node not in self._policies.by_node:
            return None
        fit = node.judge(pod.demand, bool(pod.group))
        if not isinstance(fit, Fit):  # the node needs no NRT, or the topology rule would have objected
            return Objection("numa_binding needs an NRT") if policy else None
        for owner, zones in self._policies.owners(node):
            if fit.zones & zones:
                return Objection("the kubelet would put the pod in an exclusive zone", f"that of {owner.key}")
        return self._check(pod, policy, node, fit) if policy else None

    def _check(self, pod: PodInfo, policy: NumaPolicy, node: NodeInfo, fit: Fit) -> Objection | None:
        assert node.outlook
        state, aligned = node.outlook.expected, self._policies.aligned(pod)
        if cause := unfit_kubelet(state.machine, aligned):
            return Objection(cause)
        verdict = admit(state, pod.demand)
        if not isinstance(verdict, Admitted) or verdict.zones != fit.zones:
            return Objection("the pod's zones depend on pods that are starting or leaving", why=Why.EVIDENCE)
        if cause := breach(state, pod.demand, policy, aligned):
            return Objection(cause, f"zone {'+'.join(map(str, state.machine.ids(fit.zones)))}")
        return None
