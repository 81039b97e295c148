"""What the machine has to give: hardware, the kubelet's pools and its devices, joined into a Machine."""

from collections import Counter
from collections.abc import Iterable, Mapping

from numafit.bits import mask_of, union
from numafit.resources import MEMORY, hugepages
from numafit.zones import CpuLayout, DevicePool, Machine, MemoryPool
from numafit_agent.hardware.pci import PciDevice
from numafit_agent.hardware.sysfs import Hardware
from numafit_agent.kubelet.allocations import Allocatable, DeviceZones, Listing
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


def remember_devices(before: DeviceZones, allocatable: Allocatable, listing: Listing) -> DeviceZones:
    """An unhealthy device vanishes from the kubelet's answer, but still counts in its hints.

    Each resource's devices are in the order in which they were last healthy.
    """
    seen = {}
    for resource in {*before, *allocatable.devices, *listing.devices}:
        earlier, healthy = before.get(resource, {}), allocatable.devices.get(resource, {})
        held = {id_: zones for id_, zones in listing.devices.get(resource, {}).items() if id_ not in earlier}
        seen[resource] = {id_: zones for id_, zones in (earlier | held).items() if id_ not in healthy} | healthy
    return seen


def installed_devices(seen: DeviceZones, allocatable: Allocatable, capacity: Mapping[str, int]) -> DeviceZones:
    """`capacity` is the Node's, which includes unhealthy devices, and so tells how many of the missing were removed."""
    installed = {}
    for resource, devices in seen.items():
        count = max(capacity.get(resource) or len(devices), len(allocatable.devices.get(resource, ())))
        installed[resource] = dict(list(devices.items())[-count:])
    return installed


def misplaced_devices(hardware: Hardware, devices: DeviceZones) -> set[str]:
    real = {-1, *(zone.id for zone in hardware.zones)}
    return {
        f"{resource} {id_} claims to be in zone {min(zones - real)}, which does not exist"
        for resource, pool in devices.items()
        for id_, zones in pool.items()
        if not zones <= real
    }


def describe_pci(hardware: Hardware, devices: Iterable[PciDevice]) -> dict[int, str]:
    """For each zone id, its devices by kind and model. Virtual functions are only counted: there can be hundreds."""
    only_zone = hardware.zones[0].id if len(hardware.zones) == 1 else None
    models: dict[int, dict[str, list[PciDevice]]] = {}
    for device in devices:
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
            capacity = Counter(positions(ids, zones) for zones in devices.values())
            healthy = Counter(
                positions(ids, zones) for zones in snapshot.allocatable.devices.get(resource, {}).values()
            )
            classes = tuple(sorted(capacity))
            pools.append(
                DevicePool(resource, classes, tuple(capacity[c] for c in classes), tuple(healthy[c] for c in classes))
            )
    return tuple(pools)
