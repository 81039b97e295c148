"""Rejects every node for a pod that uses a feature which no rule evaluates. The kubelet would not catch the mistake."""

from collections.abc import Iterable

import numpy as np

from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.framework.rule import Reason, Rejection, Rule
from numafit_scheduler.pod import PodInfo


class Unsupported(Rule):
    name = "UnsupportedFeatures"
    optional = False

    def filter(self, pod: PodInfo) -> Mask | None:
        return np.zeros(self.cluster.size, np.bool_) if pod.problem or pod.spec.resource_claims else None

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Rejection, Mask]]:
        cause = pod.problem or "numafit does not evaluate resource claims (DRA): give the pod to kube-scheduler"
        yield Rejection(cause, reason=Reason.UNSUPPORTED), nodes
