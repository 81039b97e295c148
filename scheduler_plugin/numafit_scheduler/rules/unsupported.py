"""Holds a pod that uses a feature which no rule evaluates. The kubelet would not catch the mistake."""

from collections.abc import Iterable

import msgspec
import numpy as np

from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Objection, Rule, Why
from numafit_scheduler.state.columns import Mask


class Unsupported(Rule):
    name = "UnsupportedFeatures"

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
    if spec.affinity.pod_affinity.required or spec.affinity.pod_anti_affinity.required:
        return "inter-pod affinity"
    if any(constraint.when_unsatisfiable == "DoNotSchedule" for constraint in spec.topology_spread_constraints):
        return "topology spread constraints"
    if any(source is not None for volume in spec.volumes for source in msgspec.structs.astuple(volume)):
        return "persistent volumes"
    if any(port.host_port for container in spec.init_containers + spec.containers for port in container.ports):
        return "host ports"
    return ""
