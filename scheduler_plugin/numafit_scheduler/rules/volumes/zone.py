"""The zone and region labels of a bound volume, which older provisioners set in place of a node affinity."""

from collections.abc import Hashable, Iterable, Iterator

from numafit.kube.objects import Requirement
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask
from numafit_scheduler.cache.events import ClusterEvent, Topic
from numafit_scheduler.cache.indexes.node_labels import NodeLabels
from numafit_scheduler.framework.checks import Check, CheckedRule, all_of
from numafit_scheduler.framework.rule import Args
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.volumes.records import claim_keys
from numafit_scheduler.rules.volumes.storage_cache import StorageCache

# Each label, and the one that stands in for it on a node that lacks it.
_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class VolumeZone(CheckedRule):
    name = "VolumeZone"

    def __init__(self, cluster: ClusterState, args: Args) -> None:
        super().__init__(cluster, args)
        self._storage, self._labels = cluster.index(StorageCache), cluster.index(NodeLabels)

    def filter(self, pod: PodInfo) -> Mask | None:
        return all_of(self.checks(pod)) if pod.spec.volumes else None

    def shape(self, pod: PodInfo) -> Hashable:
        return tuple((label, values) for _, label, values in self._places(pod))

    def topics(self, pod: PodInfo) -> Iterable[Topic]:
        return ((ClusterEvent.NODE, label) for label in _LABELS)

    def checks(self, pod: PodInfo) -> Iterator[Check]:
        for name, label, values in self.cluster.time_limit.checking(self._places(pod)):
            level = label.partition("/")[2]
            yield f'the volume of the claim "{name}" is in another {level}', self._within(label, values)

    def _places(self, pod: PodInfo) -> Iterator[tuple[str, str, tuple[str, ...]]]:
        """A claim's name, a label of its volume, and the values that the label lists."""
        for key, ephemeral in claim_keys(pod).items():
            claim = self._storage.claims.get(key)
            # kube-scheduler does not look at the labels of an ephemeral volume.
            if ephemeral or claim is None or (volume := self._storage.volumes.get(claim.volume)) is None:
                continue
            for label in _LABELS:
                if all(values := tuple(volume.labels.get(label, "").split("__"))):
                    yield claim.name, label, values

    def _within(self, label: str, values: tuple[str, ...]) -> Mask:
        """A node with none of the labels is taken to be in a cluster of one zone."""
        match = self._labels.match_all
        return (
            match([Requirement(label, "In", values)])
            | match([Requirement(label, "DoesNotExist"), Requirement(_LABELS[label], "In", values)])
            | match(Requirement(each, "DoesNotExist") for each in _LABELS)
        )
