"""Decides which of the listed pods count, and under which UID.

List has names but no UIDs, and shows pods that are half admitted, about to be refused, just deleted or, before
Kubernetes 1.34, long finished. The result is always safe to publish. Its doubts say when to wait for a better one.
"""

from collections import Counter

from msgspec import Struct

from numafit.demand import Demand, Role
from numafit_agent.kubelet.allocations import NOTHING, Grant, ListedPod, PodKey, together
from numafit_agent.scan.node_view import KnownPod
from numafit_agent.scan.snapshot import Snapshot

ADMISSION_SECONDS = 10.0  # a device plugin's Allocate call can be slow
LAG_SECONDS = 1.0  # between the pod watch, List and the state files


class Doubt(Struct, frozen=True):
    cause: str
    patience: float  # how long to hold a report back for it. With 0, the report goes out and another look follows


class Member(Struct, frozen=True):
    key: PodKey
    uid: str  # namespace/name where the UID cannot be told
    listed: ListedPod
    demand: Demand | None
    inits: Grant | None  # what its plain init containers hold; None without state files that agree with List
    running: bool = False
    readmitted: bool = False  # it may have run before this kubelet started
    partial: bool = False  # still being admitted, and so perhaps refused in the end


class Census(Struct, frozen=True):
    members: tuple[Member, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def counted(self) -> set[str]:
        return {member.uid for member in self.members if not member.partial}


def take_census(snapshot: Snapshot, previous: Census) -> Census:
    before = {member.key: member for member in previous.members if not member.partial}
    claimed = {pod.uid for pod in (snapshot.known or {}).values()}
    members, doubts = [], []
    for key, namesakes in sorted(snapshot.listed.items()):
        known = (snapshot.known or {}).get(key)
        if known and known.finished:
            namesakes = [listed for listed in namesakes if _is_successor(snapshot, known, listed, claimed)]
            known = None
        if len(namesakes) > 1:
            namesakes = sorted(namesakes, key=lambda listed: not (known and _agrees(snapshot, known.uid, listed)))
        for listed in namesakes:
            member, doubt = _judge(snapshot, key, listed, known, before.get(key), claimed)
            if member:
                members.append(member)
                claimed.add(member.uid)
            if doubt:
                doubts.append(doubt)
            known = None  # only one of them can be the pod that the API server has
    return Census(tuple(members), tuple(doubts))


def _judge(
    snapshot: Snapshot, key: PodKey, listed: ListedPod, known: KnownPod | None, before: Member | None, claimed: set[str]
) -> tuple[Member | None, Doubt | None]:
    name = "/".join(key)

    def member(uid: str, demand: Demand | None, running: bool = False, readmitted: bool = False) -> Member:
        return Member(key, uid, listed, demand, _inits(snapshot, uid, listed), running, readmitted)

    if known and snapshot.is_admitted(known):
        return member(known.uid, known.demand, known.running, known.created < snapshot.kubelet_started), None
    if before and before.listed == listed and not (known and known.uid == before.uid):
        if snapshot.known is None:
            return member(before.uid, None), None
        doubt = Doubt(f"the kubelet still lists pod {name}, which is deleted", 0)
        return member(before.uid, before.demand, before.running, before.readmitted), doubt
    if known:
        if not (listed.total() or (snapshot.checkpoints and known.uid in snapshot.checkpoints.pods)):
            return None, None
        if snapshot.pod_folders is None and _is_whole(snapshot, listed, known.demand):
            return member(known.uid, known.demand), Doubt(f"pod {name} has no status yet", LAG_SECONDS)
        doubt = Doubt(f"the kubelet is admitting pod {name}", ADMISSION_SECONDS)
        return Member(key, name, listed, None, _inits(snapshot, known.uid, listed), partial=True), doubt
    if not listed.total():
        return None, None
    uid = _recorded_uid(snapshot, listed, claimed) or name
    unknown = Doubt(f"the kubelet lists pod {name}, which the API server does not have", LAG_SECONDS)
    return member(uid, None), None if snapshot.known is None else unknown


def _is_successor(snapshot: Snapshot, finished: KnownPod, listed: ListedPod, claimed: set[str]) -> bool:
    """Whether it is a new pod of the same name, which the kubelet heard of before we did."""
    return not _agrees(snapshot, finished.uid, listed) and bool(_recorded_uid(snapshot, listed, claimed))


def _recorded_uid(snapshot: Snapshot, listed: ListedPod, claimed: set[str]) -> str | None:
    recorded = sorted(snapshot.checkpoints.pods.keys() - claimed) if snapshot.checkpoints else []
    return next((uid for uid in recorded if _agrees(snapshot, uid, listed)), None)


def _agrees(snapshot: Snapshot, uid: str, listed: ListedPod) -> bool:
    return _inits(snapshot, uid, listed) is not None


def _inits(snapshot: Snapshot, uid: str, listed: ListedPod) -> Grant | None:
    if snapshot.checkpoints is None:
        return None
    recorded = snapshot.checkpoints.pods.get(uid, {})
    if listed.pod_level:  # it covers all the pod's CPUs and memory
        return Grant(devices=together(recorded.values()).devices)
    if any(recorded.get(name, NOTHING) != grant for name, grant in listed.containers.items()):
        return None
    return together(grant for name, grant in recorded.items() if name not in listed.containers)


def _is_whole(snapshot: Snapshot, listed: ListedPod, demand: Demand) -> bool:
    """Whether every container has all that its spec asks for."""
    policy = snapshot.policy
    for request in demand.containers:
        if request.role is not Role.INIT:
            grant = listed.containers.get(request.name, NOTHING)
            devices = Counter(resource for resource, _ in grant.devices)
            if (
                (policy.static_cpus and grant.cpus.bit_count() < request.cpus)
                or (policy.static_memory and request.memory and not grant.memory)
                or any(devices[r] < count for r, count in request.devices if r in snapshot.devices)
            ):
                return False
    return True
