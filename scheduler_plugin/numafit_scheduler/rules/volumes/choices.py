"""The volumes chosen for claims that wait for their first consumer, from a pod's placement until they are bound."""

from collections.abc import Iterator

from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, mask_of
from numafit_scheduler.cache.events import Event
from numafit_scheduler.cache.indexes.node_labels import NodeLabels
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.volumes.records import ClaimInfo, VolumeEvent, VolumeInfo, claim_keys
from numafit_scheduler.rules.volumes.storage_cache import StorageCache
from numafit_scheduler.rules.volumes.volume_index import nodes_at

_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


class Choice:
    def __init__(self, claim: ClaimInfo, volume: str, node: str, group: str) -> None:
        self.key, self.uid = claim.key, claim.uid
        self.volume = volume  # none, if one is to be provisioned
        self.node, self.group = node, group  # of the pod that came first
        self.users = 0
        self.written_over: str | None = None  # the version of the object to which it has been written


class Choices(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._storage, self._labels = cluster.index(StorageCache), cluster.index(NodeLabels)
        self._by_claim: dict[str, Choice] = {}
        self._storage.on_claim.append(self._claim_changed)

    def use(self, choice: Choice) -> Choice:
        """Returns the choice that stands, which is another pod's if they share the claim."""
        choice = self._by_claim.get(choice.key, choice)
        choice.users += 1
        if self._is_open(choice):
            self._by_claim[choice.key] = choice
            if choice.volume:
                self._storage.take(choice.volume)
        return choice

    def release(self, choice: Choice) -> None:
        choice.users -= 1
        if not choice.users:
            self._end(choice)

    def waiting(self, pod: PodInfo) -> list[ClaimInfo]:
        """Its claims that need a volume, in the order in which they get one: the smallest first."""
        claims = (self._storage.claims.get(key) for key in claim_keys(pod))
        return sorted((claim for claim in claims if claim and self._storage.waits(claim)), key=lambda claim: claim.size)

    def selected_node(self, claim: ClaimInfo, pod: PodInfo) -> str | None:
        """Where its volume is being provisioned, if it is. Empty if the pod need not go there too."""
        choice = self._by_claim.get(claim.key)
        if choice is None or choice.volume:
            return claim.selected_node or None
        # A gang starts as one, so it cannot wait to see from which nodes a shared volume can be reached.
        is_shared = pod.group and pod.group == choice.group and claim.traits.access_modes & _MANY_NODES
        return "" if is_shared else choice.node

    def reserved_for(self, claim: ClaimInfo) -> VolumeInfo | None:
        choice = self._by_claim.get(claim.key)
        return self._storage.volumes.get(choice.volume) if choice else self._storage.reserved_for(claim)

    def is_chosen(self, claim: ClaimInfo) -> bool:
        return claim.key in self._by_claim

    def provisioning(self, claim: ClaimInfo) -> Iterator[tuple[str, Mask]]:
        """The tests of whether a volume can be made for a node, each with the cause of its failure."""
        storage, name = self._storage, claim.traits.storage_class
        kind = storage.classes[name]
        if not kind.provisions:
            yield f'no free volume suits the claim "{claim.name}"', mask_of(self.cluster.size, ())
            return
        yield f'the storage class "{name}" does not allow the node\'s topology', nodes_at(self._labels, kind.site)
        if kind.provisioner in storage.reporting_drivers:
            cause = f'too little storage is free for the claim "{claim.name}"'
            yield cause, storage.capacity.count(claim.traits, claim.size) > 0

    def choose(self, pod: PodInfo, node: NodeInfo) -> list[Choice] | None:
        """None if a claim is left without a volume. Nothing is taken yet."""
        choices: list[Choice] = []
        for claim in self.waiting(pod):
            if choice := self._by_claim.get(claim.key):
                choices.append(choice)
                continue
            volume = None if claim.selected_node else self._existing(claim, node, [c.volume for c in choices])
            if not (volume or all(passes[node.slot] for _, passes in self.provisioning(claim))):
                return None
            choices.append(Choice(claim, volume.name if volume else "", node.name, pod.group))
        return choices

    def _existing(self, claim: ClaimInfo, node: NodeInfo, excluded: list[str]) -> VolumeInfo | None:
        if volume := self._storage.reserved_for(claim):
            return volume if nodes_at(self._labels, volume.site)[node.slot] else None
        return self._storage.free.smallest(claim.traits, claim.size, node.slot, excluded)

    def _is_open(self, choice: Choice) -> bool:
        claim = self._storage.claims.get(choice.key)
        return claim is not None and claim.uid == choice.uid and not claim.bound

    def _claim_changed(self, key: str) -> None:
        if (choice := self._by_claim.get(key)) and not self._is_open(choice):
            self._end(choice)
            if (volume := self._storage.volumes.get(choice.volume)) and not volume.claim:
                self.cluster.announce(Event(VolumeEvent.STORAGE))

    def _end(self, choice: Choice) -> None:
        if self._by_claim.get(choice.key) is choice:
            del self._by_claim[choice.key]
            self._storage.give_back(choice.volume)
