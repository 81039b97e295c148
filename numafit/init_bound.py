"""The most that a pod's plain init containers can hold beyond what PodResources shows, judged by its spec alone."""

from collections import Counter

from numafit.bits import ids_of, lowest, union
from numafit.demand import Demand, Role
from numafit.policy import TopologyPolicy
from numafit.resources import CPU
from numafit.zones import Holding, NodeState, Share


def bound_inits(state: NodeState, demand: Demand, shown: Holding | None, running: bool) -> Holding:
    """Taken from what `state` has free, in every zone where it may be. `shown` is what the pod is seen to hold."""
    machine, policy = state.machine, state.machine.policy
    hidden = _hidden(demand)
    # Under single-numa-node, what an init container leaves ties the containers after it to its zone.
    tied = shown if shown and policy.topology is TopologyPolicy.SINGLE_NUMA_NODE else Holding()
    apps = [c for c in demand.containers if c.role is Role.APP]

    cpus = 0
    if policy.static_cpus and hidden[CPU]:
        is_tied = tied.cpus and any(c.cpus for c in apps)
        zones = machine.cpus.zones_of(tied.cpus) if is_tied else machine.all_zones
        cpus = union(lowest(state.free_cpus & machine.cpus.zones[zone], hidden[CPU]) for zone in ids_of(zones))

    devices = []
    for pool, free in zip(machine.devices, state.free_devices, strict=True):
        if count := hidden[pool.resource]:
            is_tied = any(dict(c.devices).get(pool.resource) for c in apps)
            zones = union(share.zones for share in tied.devices if is_tied and share.resource == pool.resource)
            classes = zip(pool.classes, free, strict=True)
            near = [(members, left) for members, left in classes if members & zones or not zones]
            devices += [Share(pool.resource, members, min(count, left)) for members, left in near if left]

    memory = []
    if policy.static_memory and not running:  # it comes back when the next container starts
        for memory_pool, free in zip(machine.memory, state.free_memory, strict=True):
            if size := hidden[memory_pool.resource]:
                memory += [Share(memory_pool.resource, 1 << z, min(size, left)) for z, left in enumerate(free) if left]
    return Holding(cpus, tuple(memory), tuple(devices))


def _hidden(demand: Demand) -> Counter[str]:
    """A later container always reuses devices first. It reuses CPUs and memory only if they happen to suit it."""
    hidden: Counter[str] = Counter()
    devices: Counter[str] = Counter()
    for request in demand.containers:
        if request.role is Role.INIT:
            hidden.update({CPU: request.cpus, **dict(request.memory)})
        for resource, count in request.devices:  # Counter's own operators would go through every resource each time
            left = devices[resource]
            devices[resource] = max(left, count) if request.role is Role.INIT else max(0, left - count)
    return hidden + devices
