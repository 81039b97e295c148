"""A quick proof that some pods are all admitted, in any order and whatever else leaves meanwhile."""

from collections import Counter
from collections.abc import Iterable

from numafit.admission.budget import Budget, OutOfSteps
from numafit.bits import union
from numafit.demand import Demand, Role
from numafit.policy import Option, Scope, TopologyPolicy
from numafit.resources import CPU
from numafit.zones import Machine, NodeState


def has_ample_room(state: NodeState, demands: Iterable[Demand]) -> bool:
    """Whether one zone could hold every container at once, with nothing reused. False proves nothing.

    Each container is then offered that zone, if no lower one, however the others were placed.
    """
    try:
        return _proves_room(state, demands, Budget())
    except OutOfSteps:
        return False


def _proves_room(state: NodeState, demands: Iterable[Demand], budget: Budget) -> bool:
    machine, policy = state.machine, state.machine.policy
    needs: Counter[str] = Counter()
    only_lowest = False
    for demand in demands:
        for request in demand.containers:
            budget.spend(1 + (len(request.memory) + len(request.devices)) // 2)
            if policy.static_cpus and request.cpus:
                if Option.FULL_CORES in policy.enabled and request.cpus % machine.cpus.threads_per_core:
                    return False
                if request.role is Role.INIT and Option.ALIGN_BY_SOCKET in policy.enabled:
                    return False  # its CPUs may come from beside the chosen zone, and tie its successors there
                if Option.ACROSS_ZONES in policy.enabled and _may_be_split(machine, request.cpus):
                    return False
                needs[CPU] += request.cpus
            if policy.static_memory:
                if request.fractional_bytes:
                    return False
                for resource, size in request.memory:
                    needs[resource] += size
            for resource, count in request.devices:
                if resource in machine.device_index:
                    needs[resource] += count
            # An init container that lands in a tighter zone ties its successors to it. Under pod scope the zone
            # is chosen without regard to hugepages that only a sidecar wants.
            only_lowest |= request.role is Role.INIT
        only_lowest |= policy.scope is Scope.POD and any(r.role is Role.SIDECAR for r in demand.containers)

    if Option.FULL_CORES in policy.enabled and (machine.cpus.whole_cores & state.free_cpus).bit_count() < needs[CPU]:
        return False
    if policy.static_memory and any(group.bit_count() > 1 for group in state.groups):
        return False
    if Option.PREFER_CLOSEST in policy.enabled and only_lowest and policy.topology is not TopologyPolicy.NONE:
        own_distances = [row[zone] for zone, row in enumerate(machine.distances)]
        if own_distances and own_distances[0] > min(own_distances):
            return False
    if only_lowest and policy.unknown_options:  # the lowest zone may no longer be the first choice
        return all(_holds(state, zone, needs, budget) for zone in range(len(machine.zone_ids)))
    zones = range(1 if only_lowest else len(machine.zone_ids))
    return any(_holds(state, zone, needs, budget) for zone in zones)


def _may_be_split(machine: Machine, cpus: int) -> bool:
    """The kubelet splits what is more than the mean zone has, even if a larger zone has room, and may hang in that."""
    zones = machine.cpus.zones
    return Option.FULL_CORES in machine.policy.enabled and cpus * sum(map(bool, zones)) > union(zones).bit_count()


def _holds(state: NodeState, zone: int, needs: Counter[str], budget: Budget) -> bool:
    budget.spend(4 + len(state.free_memory) + sum([4 + len(classes) // 3 for classes in state.free_devices]))
    amounts = state.amounts(zone)
    # Asking for at least 1 covers a limit of 0, which is refused where no device is healthy.
    return all(r in amounts and amounts[r].available >= max(1, need) for r, need in needs.items())
