"""The way in which a rule keeps its own view of the cluster up to date."""

from collections.abc import Callable, Iterable, Set
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from numafit.kube.objects import Metadata
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo

if TYPE_CHECKING:
    from numafit_scheduler.cache.cluster import ClusterState


class Feed(Struct, frozen=True):
    """A collection to follow. The scheduler watches it; the kubectl plugin lists it, or finds it in a file."""

    path: str
    kind: type[Any]  # named as the API's kind is, apart from Nrt
    put: Callable[[Any], None]
    drop: Callable[[str], None]
    malformed: Callable[[Metadata, str], None] | None = None
    optional: bool = False  # a CRD provides it, so a cluster may not serve it


class Index:
    """Made once for all profiles by `ClusterState.index`. It hears of every change, those of a trial too."""

    def __init__(self, cluster: "ClusterState") -> None:
        self.cluster = cluster

    def feeds(self) -> Iterable[Feed]:
        return ()

    def node_changed(self, node: NodeInfo, fields: Set[str]) -> None:
        """Also when it has gone, and then it has no labels, taints or allocatable resources."""

    def ledger_reviewed(self, node: NodeInfo, has_news: bool) -> None:
        pass

    def states_changed(self, node: NodeInfo) -> None:
        pass

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        pass

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        """The pod is as it was when it was added."""

    def nomination_changed(self, pod: PodInfo) -> None:
        """Also at every other change to a pod that has a nomination."""
