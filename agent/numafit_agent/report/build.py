"""Builds a report from a snapshot. Pure."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from numafit.bits import union
from numafit.init_bound import bound_inits
from numafit.nrt import Report
from numafit.nrt.fingerprint import Fingerprint, Method, digest, is_exclusive
from numafit.zones import Holding, Machine, NodeState, Share, init_leftover, merge_shares
from numafit_agent.kubelet.allocations import NOTHING, Block, Grant, together
from numafit_agent.kubelet.checkpoints import Checkpoints
from numafit_agent.publish.touches import CacheInputs
from numafit_agent.report.counted_pods import Census, Member
from numafit_agent.report.machine import machine_of, positions
from numafit_agent.report.memory_table import with_recorded_memory
from numafit_agent.scan.snapshot import Snapshot

DEPARTED = "(departed)"  # in place of a UID, for what the release of pods that are gone may lose


def build_report(snapshot: Snapshot, census: Census) -> Report:
    machine = machine_of(snapshot)
    pods, maybe_held = _holdings(machine, snapshot, census.members)
    state = NodeState.idle(machine)
    for holding in (*pods.values(), *maybe_held.values()):
        state = state.charge(holding)

    checkpoints, inexact = snapshot.checkpoints, snapshot.no_checkpoints
    unchecked = [member for member in census.members if member.inits is None]
    if checkpoints and unchecked:
        inexact = f"the state files do not agree with List about pod {'/'.join(unchecked[0].key)}"
    departed = _departed(snapshot, checkpoints, census) if checkpoints else NOTHING
    if checkpoints and machine.cpus.is_uneven and not unchecked:
        state = _with_recorded_cpus(state, snapshot, checkpoints, departed.cpus)
    if checkpoints and machine.policy.static_memory:
        held = [share for holding in (*pods.values(), *maybe_held.values()) for share in holding.memory]
        state, at_risk, doubt = with_recorded_memory(
            state, checkpoints, held, _shares(machine, departed.memory), agrees_with_list=not unchecked
        )
        maybe_held |= {DEPARTED: at_risk} if at_risk else {}
        inexact = inexact or doubt
    for member in unchecked:
        inits_released = member.running and not member.readmitted
        if member.demand and (bound := bound_inits(state, member.demand, pods.get(member.uid), inits_released)):
            state = state.charge(bound)
            pods.setdefault(member.uid, Holding())
            maybe_held[member.uid] = bound
    return Report(state, pods, maybe_held, inexact=inexact)


def fingerprint_of(snapshot: Snapshot, report: Report, census: Census, excluded: Container[str]) -> Fingerprint | None:
    """Over the pods that scheduler-plugins' cache counts, which include finished ones until they are deleted."""
    if snapshot.known is None:
        return None
    devices = _listed_devices(report.state.machine, excluded)
    demands = {key: pod.demand for key, pod in snapshot.known.items() if pod.finished}
    demands |= {member.key: member.demand for member in census.members if member.demand}
    pods = (key for key, demand in demands.items() if is_exclusive(demand, devices))
    return Fingerprint(digest(pods), Method.EXCLUSIVE)


def cache_inputs_of(snapshot: Snapshot, report: Report, excluded: Container[str]) -> CacheInputs:
    """numafit's own pods are left out, so that a cluster in which it places all zoned pods pays for no touch."""
    devices = _listed_devices(report.state.machine, excluded)
    others = (pod for _, pod in sorted((snapshot.known or {}).items()) if not pod.bound_by_numafit)
    return CacheInputs(report.state.machine, tuple(pod for pod in others if is_exclusive(pod.demand, devices)))


def _listed_devices(machine: Machine, excluded: Container[str]) -> list[str]:
    return [pool.resource for pool in machine.devices if pool.resource not in excluded and any(pool.classes)]


def _holdings(
    machine: Machine, snapshot: Snapshot, members: Iterable[Member]
) -> tuple[dict[str, Holding], dict[str, Holding]]:
    """A device that two pods list is charged once. One that is unhealthy is not charged: it was not free before."""
    pods: dict[str, Holding] = {}
    maybe_held: dict[str, Holding] = {}
    online, taken = union(machine.cpus.zones), set[tuple[str, str]]()
    for member in members:
        shown, inits = member.listed.total(), member.inits or NOTHING
        cpus = (shown.cpus | inits.cpus) & online
        devices = (shown.devices | inits.devices) - taken
        taken |= devices
        memory = _shares(machine, shown.memory)
        holding = Holding(cpus, memory, _device_shares(machine, snapshot, devices))
        leftover = Holding(memory=init_leftover(_shares(machine, inits.memory), memory) if inits.memory else ())
        # A restarted kubelet charges a running pod its init memory again, and then keeps it.
        if leftover and (member.running or member.partial):
            holding, leftover = holding | leftover, Holding()
        if member.partial:
            holding, leftover = Holding(), holding
        elif holding or leftover or (member.demand and machine.is_zoned(member.demand)):
            pods[member.uid] = pods[member.uid] | holding if member.uid in pods else holding
        if leftover:
            maybe_held[member.uid] = leftover
    return pods, maybe_held


def _shares(machine: Machine, blocks: Iterable[Block]) -> tuple[Share, ...]:
    shares = (Share(block.resource, positions(machine.zone_ids, block.zone_ids), block.size) for block in blocks)
    return merge_shares(share for share in shares if share.zones)


def _device_shares(machine: Machine, snapshot: Snapshot, devices: Iterable[tuple[str, str]]) -> tuple[Share, ...]:
    healthy = snapshot.allocatable.devices
    return merge_shares(
        Share(resource, positions(machine.zone_ids, healthy[resource][id_]), 1)
        for resource, id_ in devices
        if resource in machine.device_index and id_ in healthy.get(resource, ())
    )


def _departed(snapshot: Snapshot, checkpoints: Checkpoints, census: Census) -> Grant:
    """What the state files still have of pods that are gone. The kubelet releases it before the next admission."""
    known = snapshot.known or {}
    active = {known[member.key].uid if member.partial else member.uid for member in census.members}
    return together(grant for uid, pod in checkpoints.pods.items() if uid not in active for grant in pod.values())


def _with_recorded_cpus(state: NodeState, snapshot: Snapshot, checkpoints: Checkpoints, departed: int) -> NodeState:
    """On an uneven machine the kubelet can give one CPU to two pods. It is free again as soon as either has gone."""
    free = (checkpoints.shared_cpus | departed) & state.machine.cpus.allocatable
    for pod in (snapshot.known or {}).values():
        if not (pod.finished or snapshot.is_admitted(pod)):  # its admission may have begun since List
            free &= ~together(checkpoints.pods.get(pod.uid, {}).values()).cpus
    return replace(state, free_cpus=state.free_cpus | free)
