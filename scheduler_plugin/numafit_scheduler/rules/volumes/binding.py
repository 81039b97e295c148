"""A pod goes where its claims' volumes can be reached, found or made. They are bound before it is."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from numafit.backoff import Backoff
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask, mask_of
from numafit_scheduler.cache.events import ClusterEvent, Event, Topic
from numafit_scheduler.cache.hooks import ApiWriter, Assumption
from numafit_scheduler.cache.indexes.node_labels import NodeLabels
from numafit_scheduler.cache.indexes.reservations import Reservation
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.framework.checks import Check, CheckedRule, all_of
from numafit_scheduler.framework.rule import Args, Rejection
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.volumes.binder import advance, failure
from numafit_scheduler.rules.volumes.choices import Choice, Choices
from numafit_scheduler.rules.volumes.records import EVERYWHERE, ClaimInfo, Traits, VolumeEvent, claim_keys
from numafit_scheduler.rules.volumes.storage_cache import StorageCache
from numafit_scheduler.rules.volumes.volume_index import nodes_at

PATIENCE_SECONDS = 30  # how long a pod that waits for a volume may keep others from its node's zones


class VolumeBindingArgs(Args, frozen=True):
    bind_timeout_seconds: int = 600
    shape: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if self.bind_timeout_seconds < 0:
            raise ValueError("bindTimeoutSeconds cannot be negative")

    def warnings(self) -> Iterable[str]:
        if self.shape:
            yield "shape has no effect: nodes are not scored by their storage"


class VolumeBinding(CheckedRule):
    name = "VolumeBinding"
    args_type = VolumeBindingArgs
    event_kinds = frozenset({VolumeEvent.STORAGE, ClusterEvent.POD_LEFT})
    is_local, assumes = False, True

    def __init__(self, cluster: ClusterState, args: VolumeBindingArgs) -> None:
        super().__init__(cluster, args)
        self._storage, self._choices = cluster.index(StorageCache), cluster.index(Choices)
        self._labels, self._timeout = cluster.index(NodeLabels), args.bind_timeout_seconds

    def filter(self, pod: PodInfo) -> Mask | None:
        return all_of(self.checks(pod)) if pod.spec.volumes else None

    def confirm(self, pod: PodInfo, node: NodeInfo) -> Rejection | Assumption | None:
        """The filter does not see claims of different kinds compete for one volume."""
        if (chosen := self._choices.choose(pod, node) if pod.spec.volumes else []) is None:
            return Rejection("the free volumes are too few for all of the pod's claims")
        return _Volumes(self, pod, node, chosen) if chosen else None

    def ties_nodes(self, pod: PodInfo) -> bool:
        """Only through a free volume that another pod may take, or a claim that another pod has placed."""
        choices, free = self._choices, self._storage.free
        return any(choices.is_chosen(claim) or free.has_any(claim.traits, claim.size) for claim in choices.waiting(pod))

    def reaches_far(self, pod: PodInfo) -> bool:
        return bool(pod.spec.volumes)

    def harms(self, pod: PodInfo, reservation: Reservation) -> Mask | None:
        """Where the pod would tie a shared claim to another node, or take a free volume of which too few are left."""
        if not (ours := self._choices.waiting(pod)):
            return None
        size, free = self.cluster.size, self._storage.free
        harmful = mask_of(size, ())
        wanted = [
            (theirs, node)
            for nominee, node in reservation.nominations.items()
            for theirs in self._choices.waiting(nominee)
        ]
        for theirs, node in self.cluster.time_limit.checking(wanted):
            if theirs in ours:
                harmful |= ~mask_of(size, [node.slot])
            elif not all(passes[node.slot] for _, passes in self._choices.provisioning(theirs)):
                volume = free.smallest(theirs.traits, theirs.size, node.slot, ())
                if volume and any(volume.size >= own.size and volume.suits(own.traits) for own in ours):
                    near = nodes_at(self._labels, volume.site)
                    takers = len(ours) + sum(near[other.slot] for _, other in wanted)
                    harmful |= near & (free.count(theirs.traits, theirs.size)[node.slot] < takers)
        return harmful

    def shape(self, pod: PodInfo) -> Hashable:
        """A claim's name does not matter, so a StatefulSet's members are alike if their volumes are."""
        return tuple(self._shape_of(key, pod, ephemeral) for key, ephemeral in claim_keys(pod).items())

    def _shape_of(self, key: str, pod: PodInfo, ephemeral: bool) -> Hashable:
        claim = self._storage.claims.get(key)
        if claim is None or self._problem(claim, pod, ephemeral):
            return None
        volume = self._storage.volumes.get(claim.volume) or self._storage.reserved_for(claim)
        return claim.traits, claim.size, claim.bound, claim.selected_node, volume and volume.site

    def references(self, pod: PodInfo) -> Iterable[Topic]:
        return ((VolumeEvent.VOLUME_CLAIM, key) for key in claim_keys(pod))

    def topics(self, pod: PodInfo) -> Iterable[Topic]:
        return ((ClusterEvent.NODE, key) for key in self._storage.label_keys)

    def should_requeue(self, pod: PodInfo, event: Event) -> bool:
        # A pod that is withdrawn gives back the volumes that were chosen for it.
        if event.pod and (event.pod.spec.node_name or not event.pod.spec.volumes):
            return False
        return bool(self._choices.waiting(pod))

    async def bind_volumes(self, pod: PodInfo, node: NodeInfo, choices: list[Choice], writer: ApiWriter) -> None:
        started, backoff = self.cluster.clock(), Backoff(0.02, 0.5)
        while pod.assumed and pod.node == node.name:
            if not (unbound := [choice for choice in choices if not await advance(choice, self._storage, writer)]):
                for choice in choices:
                    claim = self._storage.claims.get(choice.key)
                    if claim and not all(passes[node.slot] for _, passes in self._of_bound(claim)):
                        raise failure(choice, "was bound to a volume that cannot be reached from there")
                return
            waited = self.cluster.clock() - started
            if waited > self._timeout or (waited > PATIENCE_SECONDS and self._holds_up_others(pod, node)):
                raise failure(unbound[0], f"is not bound after {waited:.0f} s")
            await asyncio.sleep(backoff.delay())

    def _holds_up_others(self, pod: PodInfo, node: NodeInfo) -> bool:
        """A node's zoned pods are bound in order. Those that wait for volumes too, or for this pod, lose nothing."""
        behind = (other for other in node.pods if other.assumed and other is not pod and _is_zoned(other))
        others = (other for other in behind if not (pod.group and other.group == pod.group))
        return _is_zoned(pod) and any(not self._choices.waiting(other) for other in others)

    def checks(self, pod: PodInfo) -> Iterator[Check]:
        checking = self.cluster.time_limit.checking
        for key, ephemeral in checking(claim_keys(pod).items()):
            claim = self._storage.claims.get(key)
            if problem := self._problem(claim, pod, ephemeral):
                yield f'the claim "{key.partition("/")[2]}" {problem}', mask_of(self.cluster.size, ())
                return
            if claim and claim.bound:
                yield from self._of_bound(claim)
        competing: Counter[Traits] = Counter()
        for claim in checking(reversed(self._choices.waiting(pod))):
            yield from self._of_waiting(claim, pod, competing)

    def _problem(self, claim: ClaimInfo | None, pod: PodInfo, ephemeral: bool) -> str:
        if claim is None:
            return "has not been made for the pod yet" if ephemeral else "does not exist"
        if claim.problem:
            return claim.problem
        if ephemeral and claim.controller != pod.uid:
            return "was not made for this pod"
        if claim.bound:
            return "" if claim.volume in self._storage.volumes else f'is bound to the missing volume "{claim.volume}"'
        name = claim.traits.storage_class
        if name and name not in self._storage.classes and not claim.volume:
            return f'is not bound, and its storage class "{name}" does not exist'
        return "" if self._storage.waits(claim) else "is not bound yet"

    def _of_bound(self, claim: ClaimInfo) -> Iterator[Check]:
        if (volume := self._storage.volumes.get(claim.volume)) and volume.site != EVERYWHERE:
            yield f'the volume of the claim "{claim.name}" cannot be reached', nodes_at(self._labels, volume.site)

    def _of_waiting(self, claim: ClaimInfo, pod: PodInfo, competing: Counter[Traits]) -> Iterator[Check]:
        """`competing` counts the pod's larger claims, each of which needs a volume that would do for this one too."""
        choices, existing = self._choices, mask_of(self.cluster.size, ())
        if (selected := choices.selected_node(claim, pod)) is not None:
            if selected:
                node = self.cluster.nodes.get(selected)
                cause = f'the claim "{claim.name}" is being provisioned for the node {selected}'
                yield cause, mask_of(self.cluster.size, [node.slot] if node else ())
        elif volume := choices.reserved_for(claim):
            existing = nodes_at(self._labels, volume.site)
            if choices.is_chosen(claim):
                yield f'the volume of the claim "{claim.name}" cannot be reached', existing
        else:
            competing[claim.traits] += 1
            existing = self._storage.free.count(claim.traits, claim.size) >= competing[claim.traits]
        for cause, passes in choices.provisioning(claim):
            yield cause, passes | existing


class _Volumes(Assumption):
    def __init__(self, rule: VolumeBinding, pod: PodInfo, node: NodeInfo, chosen: list[Choice]) -> None:
        self._rule, self._pod, self._node, self.chosen = rule, pod, node, chosen

    def assume(self) -> None:
        self.chosen[:] = map(self._rule.cluster.index(Choices).use, list(self.chosen))

    def forget(self) -> None:
        for choice in self.chosen:
            self._rule.cluster.index(Choices).release(choice)

    async def prepare(self, writer: ApiWriter) -> None:
        await self._rule.bind_volumes(self._pod, self._node, self.chosen, writer)


def _is_zoned(pod: PodInfo) -> bool:
    return bool(pod.placement and pod.placement.zones)
