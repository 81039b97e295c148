"""Tells a pod's owner when a report shows its NUMA policy broken. Placement alone cannot rule that out."""

import logging
from weakref import WeakKeyDictionary

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.effects.metrics import Metrics
from numafit_scheduler.effects.recorder import ApiEvent, EventRecorder
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.policy_index import NumaPolicies

log = logging.getLogger(__name__)


class PolicyAudit:
    def __init__(self, cluster: ClusterState, recorder: EventRecorder, metrics: Metrics) -> None:
        self._policies, self._recorder, self._metrics = cluster.index(NumaPolicies), recorder, metrics
        self._told: WeakKeyDictionary[PodInfo, set[str]] = WeakKeyDictionary()

    def look_at(self, node: NodeInfo) -> None:
        if node not in self._policies.by_node:
            return
        breaches = list(self._policies.breaches(node))
        for pod in self._policies.by_node[node]:
            notes = {note for victim, note in breaches if victim is pod}
            for note in sorted(notes - self._told.get(pod, set())):
                log.warning("the NUMA policy of %s is broken: %s", pod.key, note)
                self._metrics.broken_policies.inc()
                self._recorder.about_pod(pod, ApiEvent("NumaPolicyBroken", "Scheduling", note))
            self._told[pod] = notes
