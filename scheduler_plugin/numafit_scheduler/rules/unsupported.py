"""Holds a pod that uses a feature which no rule evaluates. The kubelet would not catch the mistake."""

from collections.abc import Iterable

import numpy as np

from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Objection, Rule, Why
from numafit_scheduler.state.columns import Mask


class Unsupported(Rule):
    name = "UnsupportedFeatures"
    optional = False

    def filter(self, pod: PodInfo) -> Mask | None:
        return np.zeros(self.cluster.size, np.bool_) if pod.problem or _feature(pod) else None

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Objection, Mask]]:
        cause = (
            f"the pod's resources cannot be read: {pod.problem}"
            if pod.problem
            else f"numafit does not evaluate {_feature(pod)}"
        )
        yield Objection(cause, why=Why.UNSUPPORTED), nodes


def _feature(pod: PodInfo) -> str:
    spec = pod.spec
    if spec.resource_claims:
        return "resource claims (DRA)"
    return "persistent volumes" if spec.volumes else ""
