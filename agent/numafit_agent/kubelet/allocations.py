"""What the kubelet has handed out, in its own terms: CPU ids, device ids and the kernel's zone ids."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from msgspec import Struct

PodKey = tuple[str, str]  # namespace and name
DeviceZones = dict[str, dict[str, frozenset[int]]]  # by resource, then by device id


class Block(Struct, frozen=True, order=True):
    resource: str
    zone_ids: tuple[int, ...]
    size: int


class Grant(Struct, frozen=True):
    cpus: int = 0
    memory: tuple[Block, ...] = ()  # sorted
    devices: frozenset[tuple[str, str]] = frozenset()  # resource and id

    def __bool__(self) -> bool:
        return bool(self.cpus or self.memory or self.devices)

    def __or__(self, other: "Grant") -> "Grant":
        """Ids are sets, because containers reuse an init container's. Bytes add up."""
        return Grant(self.cpus | other.cpus, tuple(sorted(self.memory + other.memory)), self.devices | other.devices)


NOTHING = Grant()


def together(grants: Iterable[Grant]) -> Grant:
    return reduce(or_, grants, NOTHING)


class ListedPod(Struct, frozen=True):
    containers: dict[str, Grant]
    pod_level: Grant = NOTHING

    def total(self) -> Grant:
        total = together(self.containers.values())
        return Grant(total.cpus | self.pod_level.cpus, self.pod_level.memory or total.memory, total.devices)


class Listing(Struct, frozen=True):
    pods: dict[PodKey, list[ListedPod]]  # a name comes twice while an old kubelet still lists its last owner
    devices: DeviceZones


class Allocatable(Struct, frozen=True):
    cpus: int = 0
    memory: tuple[Block, ...] = ()
    devices: DeviceZones = {}  # the healthy ones
