"""Rejects every node for a pod that uses a feature which no rule evaluates. The kubelet would not catch the mistake."""

from collections.abc import Iterable, Sequence

import numpy as np

from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.framework.rule import Reason, Rejection, Rule
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.claims.rule import ResourceClaims


class Unsupported(Rule):
    name = "UnsupportedFeatures"
    optional = False

    def serve(self, scheduler_name: str, filters: Sequence[Rule]) -> None:
        self._allocates = any(isinstance(rule, ResourceClaims) for rule in filters)

    def filter(self, pod: PodInfo) -> Mask | None:
        is_unsupported = pod.problem or (pod.spec.resource_claims and not self._allocates)
        return np.zeros(self.cluster.size, np.bool_) if is_unsupported else None

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Rejection, Mask]]:
        cause = pod.problem or f"the pod has resource claims (DRA), and its profile disables {ResourceClaims.name}"
        yield Rejection(cause, reason=Reason.UNSUPPORTED), nodes
