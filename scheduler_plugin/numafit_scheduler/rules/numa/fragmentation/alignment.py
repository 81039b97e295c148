"""Which zone each node's kubelet would give a pod, or how many zones. It is estimated for all nodes at once."""

from itertools import islice

import numpy as np
from msgspec import Struct

from numafit.admission import Admitted, admit
from numafit.bits import union
from numafit.demand import Amounts, Demand, Request
from numafit.policy import Scope, TopologyPolicy
from numafit.resources import CPU, MEMORY
from numafit.zones import Machine, NodeState
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Numbers, Table
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.rules.numa.columns import MAX_ROWS, ZoneColumns, needs_of, pinned_free

MAX_CONTAINERS = 8  # of different sizes, whose zones are estimated one by one


class Landing(Struct, frozen=True, gc=False):
    zoned: Mask  # the nodes that give the pod something from a particular zone
    zone: Mask  # a row for each zone: whether all of the pod goes there
    width: Numbers  # how many zones it gets; 1 where it is not zoned


class Alignment(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._columns = cluster.index(ZoneColumns)
        self._largest: Table[str] = cluster.table(0, np.float64)  # the most that one zone has of each resource
        self._flags: Table[str] = cluster.table(False, np.bool_)
        self._gives: Table[str] = cluster.table(False, np.bool_)  # the resources that come from a particular zone
        self._zone_flags: Table[str] = cluster.table(False, np.bool_, MAX_ROWS)
        self._described: dict[int, tuple[Machine, list[bool]]] = {}

    def states_changed(self, node: NodeInfo) -> None:
        slot, state = node.slot, node.states.expected if node.states else None
        now = (state.machine, [group.bit_count() > 1 for group in state.groups[:MAX_ROWS]]) if state else None
        if self._described.get(slot) == now:
            return
        for table in (self._largest, self._flags, self._gives, self._zone_flags):
            table.clear_slot(slot)
        if now is None:
            del self._described[slot]
            return
        machine, grouped = self._described[slot] = now
        self._zone_flags["grouped"][: len(grouped), slot] = grouped
        for resource, amounts in pinned_free(NodeState.idle(machine)).items():
            self._gives[resource][slot], self._largest[resource][slot] = True, max(amounts)
        if machine.policy.static_cpus:  # the kubelet counts the reserved ones too
            self._largest[CPU][slot] = max(map(int.bit_count, machine.cpus.zones))
        self._flags[machine.policy.topology][slot] = len(machine.zone_ids) > 1
        self._flags[machine.policy.scope][slot] = True

    def estimate(self, demand: Demand, feasible: Mask) -> Landing | None:
        """Returns None if the pod is zoned on none of these nodes."""
        needs = needs_of(demand.pod)
        if not ((zoned := self.zoned(needs)) & feasible).any():
            return None
        zone = _lowest(self.fits(needs)) & zoned
        if _count_main(demand) > 1:
            zone &= ~self._strays(demand, zone)
        if takes_devices(demand.pod):
            zone &= ~self._flags[TopologyPolicy.NONE]  # such a kubelet picks devices without regard to zones
        spanning = zoned > np.logical_or.reduce(zone)
        width = 1 + spanning.view(np.int8)
        if len(zone) > 2 and (spanning := spanning & feasible).any():
            width[spanning] = self._columns.fewest_zones(needs, spanning)
        return Landing(zoned, zone, width)

    def nowhere(self) -> Landing:
        """For a pod to which no kubelet gives anything from a zone."""
        zone = np.zeros(self._columns.free.shape, np.bool_)
        return Landing(zone[0], zone, np.ones(self.cluster.size, np.int8))

    def zoned(self, needs: Amounts) -> Mask:
        nodes = np.zeros(self.cluster.size, np.bool_)
        for resource, _ in needs:
            if resource in self._gives:
                nodes |= self._gives[resource]
        return nodes

    def fits(self, needs: Amounts) -> Mask:
        """A row for each zone. One that shares out its memory together with others gives none alone."""
        if (found := self._columns.fits(needs)) is None:
            return np.ones(self._columns.free.shape, np.bool_)
        if any(resource == MEMORY for resource, _ in needs):
            return found.by_zone > self._zone_flags["grouped"][: len(found.by_zone)]
        return found.by_zone

    def may_span(self, needs: Amounts) -> Mask:
        """The nodes whose policy would admit these in several zones."""
        too_large: Mask = self._flags[TopologyPolicy.RESTRICTED].copy()
        for resource, need in needs:
            if resource in self._largest:
                too_large &= (self._largest[resource] < need) | ~self._gives[resource]
        lenient: Mask = self._flags[TopologyPolicy.BEST_EFFORT] | self._flags[TopologyPolicy.NONE]
        return too_large | lenient

    def _strays(self, demand: Demand, zone: Mask) -> Mask:
        """The nodes on which a container would go to a lower zone than the one that holds them all."""
        nodes = np.zeros(self.cluster.size, np.bool_)
        sizes = dict.fromkeys(needs_of(request) for request in demand.containers if _is_main(request))
        for needs in islice(sizes, MAX_CONTAINERS):
            nodes |= self.zoned(needs) & np.logical_or.reduce(_lowest(self.fits(needs)) > zone)
        nodes &= self._flags[Scope.CONTAINER]
        return nodes


def _lowest(fits: Mask) -> Mask:
    """Keeps the first zone of each node."""
    lowest, is_found = fits.copy(), fits[0]
    for row in lowest[1:]:
        row &= ~is_found
        is_found = is_found | row
    return lowest


def exact_width(state: NodeState, demand: Demand) -> int | None:
    """Returns None where the estimate stands."""
    verdict, policy = admit(state, demand), state.machine.policy.topology
    if not isinstance(verdict, Admitted) or (takes_devices(demand.pod) and policy is TopologyPolicy.NONE):
        return None
    return max(1, main_zones(state, demand, verdict).bit_count())


def main_zones(state: NodeState, demand: Demand, verdict: Admitted) -> int:
    """A container with neither exclusive CPUs nor devices, such as a proxy, does not count beside one that has them.

    Its memory nearly always fits the lowest zone, so no pod that has one could otherwise be sent to a higher zone.
    """
    if verdict.zones.bit_count() < 2 or not 0 < _count_main(demand) < len(demand.containers):
        return verdict.zones
    holdings = [outcome.holding for outcome in verdict.outcomes]
    shares = [share for each in holdings for share in each.memory if share.zones.bit_count() > 1]
    shares += [share for each in holdings for share in each.devices]
    return state.machine.cpus.zones_of(union(each.cpus for each in holdings)) | union(share.zones for share in shares)


def _count_main(demand: Demand) -> int:
    return sum(map(_is_main, demand.containers))


def _is_main(request: Request) -> bool:
    return bool(request.cpus) or takes_devices(request)


def takes_devices(request: Request) -> bool:
    """A limit of 0 is listed too."""
    return any(count for _, count in request.devices)
