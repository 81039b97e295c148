"""Keeps track of a node's devices, including the unhealthy ones that the kubelet no longer reports."""

from collections.abc import Mapping

from numafit_agent.hardware.sysfs import Hardware
from numafit_agent.kubelet.allocations import Allocatable, DeviceZones, Listing


def remember_devices(before: DeviceZones, allocatable: Allocatable, listing: Listing) -> DeviceZones:
    """Unhealthy devices are kept, since the kubelet's hints count them. The most recently healthy ones come last."""
    seen = {}
    for resource in {*before, *allocatable.devices, *listing.devices}:
        earlier, healthy = before.get(resource, {}), allocatable.devices.get(resource, {})
        held = {id_: zones for id_, zones in listing.devices.get(resource, {}).items() if id_ not in earlier}
        seen[resource] = {id_: zones for id_, zones in (earlier | held).items() if id_ not in healthy} | healthy
    return seen


def installed_devices(seen: DeviceZones, allocatable: Allocatable, capacity: Mapping[str, int]) -> DeviceZones:
    """Drops the devices that were removed. The Node's `capacity` includes unhealthy ones, so it says how many stay."""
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
