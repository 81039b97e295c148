"""What the free room of a zone, or of a whole node, is worth to the pods that come later. The unit is one device.

A free device counts as far as it has its share of the CPUs and the memory beside it. Devices of which none is taken
count extra, and so do a zone and a node that no zoned pod uses, because only those can take a large pod.
"""

from collections.abc import Mapping, Sequence, Set
from functools import lru_cache

import numpy as np
from msgspec import Struct

from numafit.demand import Demand
from numafit.resources import CPU, MEMORY, is_extended
from numafit.zones import Machine, NodeState
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Numbers, Table
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import ALLOCATABLE, EXISTS, NodeInfo
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.columns import MAX_ROWS, ZoneColumns, needs_of, pinned_free

UNTOUCHED_DEVICE = 0.1  # the extra for each device of a kind of which none is taken
UNUSED_CPU = 0.005  # the extra for each CPU of a zone or a node that no zoned pod uses
EMPTINESS = 0.0005  # the most that any other free room adds, so that of equals the fullest is taken
MAX_DEVICES = 8  # more of one kind in a zone, such as SR-IOV functions or time slices, are worth no more than these

_ANY_DEVICE = ""  # stands for all kinds together


class _Room(Struct, frozen=True, gc=False):
    """A zone, or a whole node, when it is idle."""

    amounts: Mapping[str, int]
    cpus: int
    devices: Mapping[str, int]  # what each kind is worth


class _Node(Struct, frozen=True, gc=False):
    machine: Machine | None
    whole: _Room
    zones: Sequence[_Room]  # none if it has too many
    unzoned: Sequence[str]  # the kinds of device that only the whole node lists


class Worth(Index):
    """In each column row 0 is the whole node, and its zones follow. A changed node is measured when it is needed."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        rows = 1 + MAX_ROWS
        self._free: Table[str] = cluster.table(1, np.float32, rows)  # the share of each resource that is free
        self._unit: Table[str] = cluster.table(0, np.float32, rows)  # the share that one CPU, byte or device is
        self._at_most: Table[str] = cluster.table(0, np.float32, rows)  # the worth of the devices, without any extra
        self._now: Table[str] = cluster.table(0, np.float32, rows)  # and what the room is worth to a pod that asks
        self._kinds: Table[str] = cluster.table(0, np.int8, rows)
        self._flags: Table[str] = cluster.table(False, np.bool_)
        self._totals, self._columns = cluster.index(Totals), cluster.index(ZoneColumns)
        self._described: dict[int, _Node] = {}
        self._changed: set[int] = set()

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

    @property
    def kinds(self) -> Numbers:
        """For each room: how many kinds of device it has free."""
        self._catch_up()
        return self._kinds[_ANY_DEVICE]

    @property
    def unused(self) -> Mask:
        """The nodes that no zoned pod uses."""
        self._catch_up()
        return self._flags["unused"]

    def node_changed(self, node: NodeInfo, fields: Set[str]) -> None:
        if ALLOCATABLE in fields or EXISTS in fields:
            self._described.pop(node.slot, None)
            self._changed.add(node.slot)

    def ledger_reviewed(self, node: NodeInfo, has_news: bool) -> None:
        """Or the first pod would pay for measuring the whole cluster."""
        if has_news:
            self._catch_up()

    def states_changed(self, node: NodeInfo) -> None:
        self._changed.add(node.slot)

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        self._changed.add(node.slot)

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        self._changed.add(node.slot)

    def _devices(self, demand: Demand) -> list[str]:
        """A pod is judged by the devices that it asks for, and one that asks for none by all."""
        return [r for r, count in demand.pod.devices if count and r in self._at_most] or [_ANY_DEVICE]

    def _catch_up(self) -> None:
        while self._changed:
            if node := self.cluster.slots.get(self._changed.pop()):
                self._measure(node)

    def _measure(self, node: NodeInfo) -> None:
        slot, state, totals = node.slot, node.states.expected if node.states else None, self._totals.free
        machine, free = (state.machine, pinned_free(state)) if state else (None, {})
        if (described := self._described.get(slot)) is None or described.machine != machine:
            described = self._described[slot] = self._describe(node, machine)
        whole = {r: max(0, totals[r].item(slot) / amount) for r, amount in described.whole.amounts.items()}
        self._flags["unused"][slot] = is_unused = bool(machine and free == _when_idle(machine))
        kinds = self._write(0, slot, described.whole, whole, is_unused)
        self._kinds[_ANY_DEVICE][:, slot] = min(kinds, MAX_DEVICES)
        for row, zone in enumerate(described.zones, 1):
            shares = {resource: free[resource][row - 1] / amount for resource, amount in zone.amounts.items()}
            kinds = self._write(row, slot, zone, shares, is_unused=min(shares.values(), default=1) == 1)
            self._kinds[_ANY_DEVICE][row, slot] = min(kinds + sum(whole[r] > 0 for r in described.unzoned), MAX_DEVICES)

    def _write(self, row: int, slot: int, room: _Room, shares: dict[str, float], is_unused: bool) -> int:
        """Returns how many kinds of device are free."""
        extra = UNUSED_CPU * room.cpus * is_unused + EMPTINESS * sum(shares.values()) / max(1, len(shares))
        beside, at_most, free, kinds = min(shares.get(CPU, 1), shares.get(MEMORY, 1)), 0, 0.0, 0
        for resource, worth in room.devices.items():
            share = shares[resource]
            self._now[resource][row, slot] = extra + worth * (min(share, beside) + UNTOUCHED_DEVICE * (share == 1))
            at_most, free, kinds = at_most + worth, free + worth * share, kinds + (share > 0)
        for resource, share in shares.items():
            self._free[resource][row, slot] = share
        self._free[_ANY_DEVICE][row, slot] = share = free / max(1, at_most)
        self._now[_ANY_DEVICE][row, slot] = extra + at_most * min(share, beside)
        return kinds

    def _describe(self, node: NodeInfo, machine: Machine | None) -> _Node:
        """Writes what stays the same as pods come and go."""
        zones, idle = (_zones(machine), _when_idle(machine)) if machine else ([], {})
        amounts = {r: n for r, n in node.allocatable.items() if n > 0 and (r in (CPU, MEMORY, *idle) or is_extended(r))}
        devices = {r: min(n, MAX_DEVICES * max(1, len(zones))) for r, n in amounts.items() if is_extended(r)}
        whole = _Room(amounts, sum(zone.cpus for zone in zones), devices)
        described = _Node(
            machine, whole, zones if len(zones) <= MAX_ROWS else (), [r for r in devices if r not in idle]
        )
        for table in (self._free, self._unit, self._at_most, self._now):
            table.clear_slot(node.slot)
        for row, room in enumerate((whole, *described.zones)):
            for resource, amount in room.amounts.items():
                self._unit[resource][row, node.slot] = 1 / amount
            for resource, worth in {**room.devices, _ANY_DEVICE: sum(room.devices.values())}.items():
                self._at_most[resource][row, node.slot] = worth
        return described


@lru_cache(1024)
def _when_idle(machine: Machine) -> Mapping[str, Sequence[int]]:
    return pinned_free(NodeState.idle(machine))


@lru_cache(1024)
def _zones(machine: Machine) -> list[_Room]:
    rooms = []
    for zone, cpus in enumerate(machine.cpus.zones):
        amounts = {resource: each[zone] for resource, each in _when_idle(machine).items() if each[zone]}
        devices = {r: min(MAX_DEVICES, amounts[r]) for r in machine.device_index if r in amounts}
        rooms.append(_Room(amounts, (cpus & machine.cpus.allocatable).bit_count(), devices))
    return rooms
