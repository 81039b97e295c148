"""Describes the machine: its hardware, and the CPUs, memory and devices that the kubelet can allocate."""

from collections import Counter
from collections.abc import Iterable

from numafit.bits import mask_of, union
from numafit.resources import MEMORY, hugepages
from numafit.zones import CpuLayout, DevicePool, Machine, MemoryPool
from numafit_agent.hardware.pci import PciDevice
from numafit_agent.scan.snapshot import Snapshot


def machine_of(snapshot: Snapshot) -> Machine:
    hardware, policy = snapshot.hardware, snapshot.policy
    ids = tuple(zone.id for zone in hardware.zones)
    zones = tuple(zone.cpus for zone in hardware.zones)
    # The kubelet goes on listing a CPU that has gone offline.
    allocatable = union(zones) & (snapshot.allocatable.cpus if policy.static_cpus else -1)
    layout = CpuLayout(zones, allocatable, hardware.cores, hardware.sockets, hardware.caches)
    distances = tuple(tuple(distance for _, distance in zone.distances) for zone in hardware.zones)
    return Machine(ids, policy, layout, _memory(snapshot), _devices(snapshot, ids), distances if all(distances) else ())


def positions(ids: tuple[int, ...], zone_ids: Iterable[int]) -> int:
    """The mask of the zones with these kernel ids. An id that is no zone of the machine adds nothing."""
    return mask_of(ids.index(id_) for id_ in zone_ids if id_ in ids)


def describe_pci(snapshot: Snapshot) -> dict[int, str]:
    """For each zone id, its devices by kind and model. Virtual functions are only counted: there can be hundreds."""
    only_zone = snapshot.hardware.zones[0].id if len(snapshot.hardware.zones) == 1 else None
    models: dict[int, dict[str, list[PciDevice]]] = {}
    for device in snapshot.pci:
        if (zone := only_zone if device.zone is None else device.zone) is not None:
            model = f"{device.kind}{'-vf' if device.virtual else ''} {device.vendor}:{device.device}"
            models.setdefault(zone, {}).setdefault(model, []).append(device)
    return {
        zone: ";".join(
            f"{model} {f'x{len(alike)}' if alike[0].virtual else ','.join(device.address for device in alike)}"
            for model, alike in sorted(local.items())
        )
        for zone, local in models.items()
    }


def _memory(snapshot: Snapshot) -> tuple[MemoryPool, ...]:
    zones = snapshot.hardware.zones
    capacity: Counter[tuple[str, int]] = Counter()
    allocatable: Counter[tuple[str, int]] = Counter()
    for zone in zones:
        pools = {(hugepages(size), zone.id): size * count for size, count in zone.hugepages}
        capacity.update(pools | {(MEMORY, zone.id): zone.memory})
        allocatable.update(pools | {(MEMORY, zone.id): max(0, zone.memory - sum(pools.values()))})
    if snapshot.policy.static_memory:
        allocatable = Counter({(b.resource, id_): b.size for b in snapshot.allocatable.memory for id_ in b.zone_ids})
    capacity |= allocatable  # the kubelet keeps the sizes that it saw at its start
    resources = sorted({resource for resource, _ in capacity if any(capacity[resource, zone.id] for zone in zones)})
    return tuple(
        MemoryPool(r, tuple(capacity[r, zone.id] for zone in zones), tuple(allocatable[r, zone.id] for zone in zones))
        for r in resources
    )


def _devices(snapshot: Snapshot, ids: tuple[int, ...]) -> tuple[DevicePool, ...]:
    pools = []
    for resource, devices in sorted(snapshot.devices.items()):
        if any(devices.values()):
            healthy = snapshot.allocatable.devices.get(resource, {})
            total, usable = (Counter(positions(ids, zones) for zones in each.values()) for each in (devices, healthy))
            masks = tuple(sorted(total))
            pools.append(DevicePool(resource, masks, tuple(total[m] for m in masks), tuple(usable[m] for m in masks)))
    return tuple(pools)
