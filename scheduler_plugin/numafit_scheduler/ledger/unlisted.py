"""What another exporter's report leaves out, as far as the specs of the pods that it counts give it away. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from numafit.bits import mask_of
from numafit.demand import Role
from numafit.init_bound import bound_inits
from numafit.policy import Scope, TopologyPolicy
from numafit.zones import Holding, NodeState
from numafit_scheduler.pod import PodInfo


def charge_inits(state: NodeState, pods: Iterable[PodInfo]) -> tuple[NodeState, list[Holding]]:
    """With the most that plain init containers may hold taken out, and each zone's part, which may well be free."""
    hidden = Holding()
    for pod in pods:
        has_init = any(request.role is Role.INIT for request in pod.demand.containers)
        if has_init and (bound := bound_inits(state, pod.demand, None, pod.phase == "Running")):
            state, hidden = state.charge(bound), hidden | bound
    parts = (
        Holding(
            hidden.cpus & cpus,
            tuple(share for share in hidden.memory if share.zones == 1 << zone),
            tuple(share for share in hidden.devices if share.zones == 1 << zone),
        )
        for zone, cpus in enumerate(state.machine.cpus.zones)
    )
    return state, [part for part in parts if part]


def group_memory(state: NodeState, pods: Sequence[PodInfo]) -> NodeState:
    """Memory that no zone can hold alone has made a group, which `restricted` keeps narrower pods out of.

    The report does not say of which zones, so all that are in use are taken for one.
    """
    machine = state.machine
    if machine.policy.topology is not TopologyPolicy.RESTRICTED:
        return state
    largest = {pool.resource: max(pool.allocatable) for pool in machine.memory}
    whole = machine.policy.scope is Scope.POD
    requests = (request for pod in pods for request in ((pod.demand.pod,) if whole else pod.demand.containers))
    if not any(size > largest.get(resource, size) for request in requests for resource, size in request.memory):
        return state
    used = mask_of(zone for zone, group in enumerate(state.groups) if group)
    group = used if used.bit_count() > 1 else machine.all_zones
    inside = [group >> zone & 1 for zone in range(len(state.groups))]
    return replace(state, groups=tuple(group * each for each in inside), blocks=tuple(inside))
