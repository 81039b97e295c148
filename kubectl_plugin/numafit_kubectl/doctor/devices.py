"""Checks the devices of Dynamic Resource Allocation, and who allocates them."""

from collections.abc import Iterator

from numafit_kubectl.doctor.finding import Finding, Level
from numafit_kubectl.snapshot import Snapshot
from numafit_scheduler.simulation import NodeInfo, zone_of

_ONE_SCHEDULER = "Give all pods that claim a node's devices the same schedulerName."


def check_devices(snapshot: Snapshot, node: NodeInfo) -> Iterator[Finding]:
    """Each finding once, and in the same words on every node."""
    return iter(dict.fromkeys(_findings(snapshot, node)))


def check_shared_devices(snapshot: Snapshot) -> Iterator[Finding]:
    """Those that several nodes can reach."""
    for device in (device for offered in snapshot.inventory.shared for device in offered.devices):
        if device.id in snapshot.claims.conflicts:
            yield _allocated_twice(snapshot, device.id)


def _findings(snapshot: Snapshot, node: NodeInfo) -> Iterator[Finding]:
    claims, schedulers = snapshot.claims, set()
    for offered in snapshot.inventory.local.get(node.name, ()):
        for device in offered.devices:
            driver = device.id[0]
            schedulers |= {p.spec.scheduler_name for each in claims.holders_of(device.id) for p in claims.pods_of(each)}
            if device.id in claims.conflicts:
                yield _allocated_twice(snapshot, device.id)
            if problem := device.problem or offered.pool_problem:
                yield Finding(Level.WARNING, f"a device of {driver} is not allocated, since it {problem}", "")
            elif node.ledger.report and zone_of(device, node) is None:
                fix = "If an attribute gives it, name that in zoneAttributes. A PCI address needs numafit's own agent."
                yield Finding(Level.WARNING, f"a device of {driver} has no known zone, so it cannot be aligned", fix)
    ours = schedulers & snapshot.planner.placers.keys()
    if ours and (others := sorted(schedulers - ours)):
        problem = f"both numafit and {others[0]} allocate devices, so one may be given out twice"
        yield Finding(Level.WARNING, problem, _ONE_SCHEDULER)


def _allocated_twice(snapshot: Snapshot, device: tuple[str, str, str]) -> Finding:
    holders = " and ".join(sorted(claim.key for claim in snapshot.claims.holders_of(device)))
    fix = f"Delete the pods of all but one of these claims. {_ONE_SCHEDULER}"
    return Finding(Level.ERROR, f"the device {'/'.join(device)} is allocated to {holders}", fix)
