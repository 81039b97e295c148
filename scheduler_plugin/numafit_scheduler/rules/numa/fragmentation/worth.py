"""What the free room of a zone, or of a whole node, is worth to the pods that come later. The unit is one device.

A free device counts as far as it has its share of the CPUs and the memory beside it. Devices of which none is taken
count extra, and so do a zone and a node that no zoned pod uses, because only those can take a large pod.
"""

from collections.abc import Set
from functools import reduce

import numpy as np

from numafit.demand import Demand
from numafit.resources import CPU, MEMORY
from numafit.zones import NodeState
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Numbers, Table
from numafit_scheduler.cache.devices.inventory import Inventory
from numafit_scheduler.cache.devices.stock import stock_of
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import ALLOCATABLE, EXISTS, NodeInfo
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.columns import MAX_ROWS, ZoneColumns, needs_of, pinned_free
from numafit_scheduler.rules.numa.fragmentation.rooms import Room, Rooms, rooms_of

UNTOUCHED_DEVICE = 0.1  # the extra for each device of a kind of which none is taken
UNUSED_CPU = 0.005  # the extra for each CPU of a zone or a node that no zoned pod uses
EMPTINESS = 0.0005  # the most that any other free room adds, so that of equals the fullest is taken

_ANY_DEVICE = ""  # stands for all kinds together


class Worth(Index):
    """In each column row 0 is the whole node, and its zones follow. A changed node is measured when it is needed."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        rows = 1 + MAX_ROWS
        self._free: Table[str] = cluster.table(1, np.float32, rows)  # the share of each resource that is free
        self._unit: Table[str] = cluster.table(0, np.float32, rows)  # the share that one CPU, byte or device is
        self._at_most: Table[str] = cluster.table(0, np.float32, rows)  # the worth of the devices, without any extra
        self._now: Table[str] = cluster.table(0, np.float32, rows)  # and what the room is worth to a pod that asks
        self._precedence: Table[str] = cluster.table(0, np.int8, rows)
        self._flags: Table[str] = cluster.table(False, np.bool_)
        self._totals, self._columns = cluster.index(Totals), cluster.index(ZoneColumns)
        self._described: dict[int, Rooms] = {}
        self._changed: dict[int, None] = {}  # the slots. A set that has once been large is slow to pop from
        self._agents: dict[int, set[PodInfo]] = {}  # every node has these, so they do not make it used
        cluster.index(Inventory).listeners.append(self._devices_changed)

    def lost_to(self, demand: Demand) -> Numbers:
        """For each room: what it loses if all of the pod goes there."""
        self._catch_up()
        rows, totals, pinned = 1 + self._columns.free.shape[0], dict(demand.totals), dict(needs_of(demand.pod))

        def left(resource: str) -> Numbers:
            needs = np.array([totals.get(resource, 0), *[pinned.get(resource, 0)] * (rows - 1)], np.float32)
            taken: Numbers = self._unit[resource][:rows] * needs[:, None]
            np.subtract(self._free[resource][:rows], taken, out=taken)
            return taken

        beside, losses = np.minimum(left(CPU), left(MEMORY)), list[Numbers]()
        for resource in self._devices(demand):
            kept = np.minimum(beside, left(resource) if resource else self._free[resource][:rows])
            kept *= self._at_most[resource][:rows]
            losses.append(np.subtract(self._now[resource][:rows], kept, out=kept))
        return sum(losses[1:], losses[0])

    def precedence(self, demand: Demand) -> Numbers:
        """For each room: by how much its most precious free devices are more so than those that the pod asks for."""
        self._catch_up()
        highest: Numbers = self._precedence[_ANY_DEVICE][: 1 + self._columns.free.shape[0]]
        if own := [self._precedence[resource][0] for resource in self._devices(demand) if resource]:
            highest = highest - reduce(np.maximum, own)
        return highest

    @property
    def unused(self) -> Mask:
        """The nodes that no zoned pod uses."""
        self._catch_up()
        return self._flags["unused"]

    def node_changed(self, node: NodeInfo, fields: Set[str]) -> None:
        if ALLOCATABLE in fields or EXISTS in fields:
            self._described.pop(node.slot, None)
            self._changed[node.slot] = None

    def ledger_reviewed(self, node: NodeInfo, has_news: bool) -> None:
        """Or the first pod would pay for measuring the whole cluster."""
        if has_news:
            self._catch_up()

    def states_changed(self, node: NodeInfo) -> None:
        self._changed[node.slot] = None

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        self._changed[node.slot] = None
        if pod.is_node_agent and pod.demand.may_be_zoned:
            self._agents.setdefault(node.slot, set()).add(pod)

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        self._changed[node.slot] = None
        if node.slot in self._agents:
            self._agents[node.slot].discard(pod)

    def _devices(self, demand: Demand) -> list[str]:
        """A pod is judged by the devices that it asks for, and one that asks for none by all."""
        return [r for r, count in demand.pod.devices if count and r in self._at_most] or [_ANY_DEVICE]

    def _catch_up(self) -> None:
        while self._changed:
            if node := self.cluster.slots.get(self._changed.popitem()[0]):
                self._measure(node)

    def _devices_changed(self, node_name: str) -> None:
        if node := self.cluster.nodes.get(node_name):
            self._changed[node.slot] = None

    def _measure(self, node: NodeInfo) -> None:
        slot, state, totals = node.slot, node.states.expected if node.states else None, self._totals.free
        (claimable, unclaimed), machine = stock_of(self.cluster, node), state.machine if state else None
        if (rooms := self._described.get(slot)) is None or (rooms.machine, rooms.claimable) != (machine, claimable):
            rooms = self._described[slot] = rooms_of(machine, node.allocatable, claimable)
            self._describe(slot, rooms)
        free = {**pinned_free(state), **unclaimed.by_zone} if state else {}
        unused = self._unused_zones(node, state, free, rooms) if state else [False]
        self._flags["unused"][slot] = is_unused = all(unused) and unclaimed == claimable
        whole = {
            r: max(0, unclaimed.in_node[r] if r in unclaimed.in_node else totals[r].item(slot)) / amount
            for r, amount in rooms.whole.amounts.items()
        }
        self._write(0, slot, rooms.whole, whole, is_unused)
        self._precedence[_ANY_DEVICE][:, slot] = max([n for r, n in rooms.precedence.items() if whole[r]], default=0)
        for row, zone in enumerate(rooms.zones, 1):
            shares = {resource: free[resource][row - 1] / amount for resource, amount in zone.amounts.items()}
            self._write(row, slot, zone, shares, unused[row - 1])
            near = [n for r, n in rooms.precedence.items() if (shares.get(r) if r in free else whole[r])]
            self._precedence[_ANY_DEVICE][row, slot] = max(near, default=0)

    def _unused_zones(
        self, node: NodeInfo, state: NodeState, free: dict[str, tuple[int, ...]], rooms: Rooms
    ) -> list[bool]:
        if holdings := [each for agent in self._agents.get(node.slot, ()) for each in node.ledger.holdings(agent)]:
            free = {**free, **pinned_free(reduce(NodeState.release, holdings, state))}
        return [all(free[r][zone] >= rooms.by_zone[r][zone] for r in free) for zone in range(len(state.groups))]

    def _write(self, row: int, slot: int, room: Room, shares: dict[str, float], is_unused: bool) -> None:
        extra = UNUSED_CPU * room.cpus * is_unused + EMPTINESS * sum(shares.values()) / max(1, len(shares))
        beside, at_most, free = min(shares.get(CPU, 1), shares.get(MEMORY, 1)), 0.0, 0.0
        for resource, (worth, to_others) in room.devices.items():
            share = shares[resource]
            self._now[resource][row, slot] = extra + worth * (min(share, beside) + UNTOUCHED_DEVICE * (share == 1))
            at_most, free = at_most + to_others, free + to_others * share
        for resource, share in shares.items():
            self._free[resource][row, slot] = share
        self._free[_ANY_DEVICE][row, slot] = share = free / (at_most or 1)
        self._now[_ANY_DEVICE][row, slot] = extra + at_most * min(share, beside)

    def _describe(self, slot: int, rooms: Rooms) -> None:
        """Writes what stays the same as pods come and go."""
        for table in (self._free, self._unit, self._at_most, self._now, self._precedence):
            table.clear_slot(slot)
        for resource, number in rooms.precedence.items():
            self._precedence[resource][0, slot] = number
        for row, room in enumerate((rooms.whole, *rooms.zones)):
            for resource, amount in room.amounts.items():
                self._unit[resource][row, slot] = 1 / amount
            for resource, (worth, _) in room.devices.items():
                self._at_most[resource][row, slot] = worth
            self._at_most[_ANY_DEVICE][row, slot] = sum(to_others for _, to_others in room.devices.values())
