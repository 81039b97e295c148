"""A pod's node selector and node affinity."""

from collections.abc import Iterable

from numafit.kube.objects import PodSpec
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Args, Objection, Rule
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import Mask
from numafit_scheduler.state.node_labels import NodeLabels


def selected_nodes(labels: NodeLabels, spec: PodSpec) -> Mask | None:
    """None if the pod may run on any."""
    required = spec.affinity.node_affinity.required
    if required is None:
        return labels.match_labels(spec.node_selector) if spec.node_selector else None
    return labels.match_labels(spec.node_selector) & labels.match_terms(required.node_selector_terms)


class NodeAffinity(Rule):
    name = "NodeAffinity"
    weight = 2

    def __init__(self, cluster: ClusterState, args: Args) -> None:
        super().__init__(cluster, args)
        self._labels = cluster.index(NodeLabels)

    def filter(self, pod: PodInfo) -> Mask | None:
        return selected_nodes(self._labels, pod.spec)

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Objection, Mask]]:
        yield Objection("the pod's node selector or affinity does not match"), nodes
