"""Volumes that cannot be shared: a ReadWriteOncePod claim, and an in-tree disk that is mounted for writing."""

from collections.abc import Hashable, Iterable, Iterator

from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, mask_of
from numafit_scheduler.cache.events import ClusterEvent, Event, Topic
from numafit_scheduler.cache.indexes.counts import Counts
from numafit_scheduler.cache.indexes.reservations import Reservation
from numafit_scheduler.cache.node import EXISTS, NodeInfo
from numafit_scheduler.framework.checks import Check, CheckedRule, all_of
from numafit_scheduler.framework.rule import Args
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.volumes.records import claim_keys
from numafit_scheduler.rules.volumes.storage_cache import StorageCache

_Disk = tuple[str, ...]


def _disks(pod: PodInfo) -> Iterator[tuple[str, _Disk, bool]]:
    """The volume's name, the disk, and whether it can be shared with other readers."""
    for volume in pod.spec.volumes:
        if disk := volume.aws_elastic_block_store:
            yield volume.name, ("ebs", disk.volume_id), False
        elif disk := volume.gce_persistent_disk:
            yield volume.name, ("gce", disk.pd_name), disk.read_only
        elif disk := volume.iscsi:
            yield volume.name, ("iscsi", disk.iqn), disk.read_only
        elif disk := volume.rbd:
            for monitor in disk.monitors:
                yield volume.name, ("rbd", monitor, disk.pool, disk.image), disk.read_only


class _MountedDisks(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self.users: Counts[tuple[_Disk, bool]] = Counts(cluster)

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        for _, disk, shares in _disks(pod) if pod.spec.volumes else ():
            self.users.add((disk, shares), node.slot, 1)

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        for _, disk, shares in _disks(pod) if pod.spec.volumes else ():
            self.users.add((disk, shares), node.slot, -1)


class VolumeRestrictions(CheckedRule):
    name = "VolumeRestrictions"
    event_kinds = frozenset({ClusterEvent.POD_LEFT})
    is_local = False

    def __init__(self, cluster: ClusterState, args: Args) -> None:
        super().__init__(cluster, args)
        self._storage, self._users = cluster.index(StorageCache), cluster.index(_MountedDisks).users

    def filter(self, pod: PodInfo) -> Mask | None:
        return all_of(self.checks(pod)) if pod.spec.volumes else None

    def after_evictions(self, pod: PodInfo) -> Mask | None:
        """Victims are sought only where the pod is to run, so that must be where its claim's other user is."""
        in_use = filter(self._is_in_use, self._exclusive(pod))
        slots = {slot for key in in_use for slot in self._storage.users.by_slot[key]}
        return mask_of(self.cluster.size, slots) if slots else None

    def reaches_far(self, pod: PodInfo) -> bool:
        return bool(pod.spec.volumes)

    def harms(self, pod: PodInfo, reservation: Reservation) -> Mask | None:
        ours = set(self._exclusive(pod))
        is_shared = ours and any(not ours.isdisjoint(claim_keys(nominee)) for nominee in reservation.nominations)
        return self.cluster.present if is_shared else None

    def shape(self, pod: PodInfo) -> Hashable:
        return tuple(_disks(pod)), tuple(map(self._is_in_use, self._exclusive(pod)))

    def topics(self, pod: PodInfo) -> Iterable[Topic]:
        return [(ClusterEvent.NODE, EXISTS)]

    def should_requeue(self, pod: PodInfo, event: Event) -> bool:
        other = event.pod
        return other is not None and bool(other.spec.volumes) and not _used_by(pod).isdisjoint(_used_by(other))

    def _exclusive(self, pod: PodInfo) -> Iterator[str]:
        """The keys of its ReadWriteOncePod claims."""
        claims = (self._storage.claims.get(key) for key in claim_keys(pod))
        return (claim.key for claim in claims if claim and "ReadWriteOncePod" in claim.traits.access_modes)

    def checks(self, pod: PodInfo) -> Iterator[Check]:
        size = self.cluster.size
        for key in filter(self._is_in_use, self._exclusive(pod)):
            yield f'another pod uses the ReadWriteOncePod claim "{key.partition("/")[2]}"', mask_of(size, ())
        for name, disk, shares in self.cluster.time_limit.checking(_disks(pod)):
            for other_shares in (False,) if shares else (False, True):
                if slots := self._users.by_slot.get((disk, other_shares)):
                    yield f'another pod has mounted the disk of the volume "{name}"', ~mask_of(size, slots)

    def _is_in_use(self, key: str) -> bool:
        """A pod on a node that has been deleted does not count."""
        return any(self.cluster.present[slot] for slot in self._storage.users.by_slot.get(key, ()))


def _used_by(pod: PodInfo) -> set[str | _Disk]:
    return {*claim_keys(pod), *(disk for _, disk, _ in _disks(pod))}
