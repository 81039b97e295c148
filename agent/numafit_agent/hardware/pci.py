"""The network and accelerator devices on the PCI buses, and the zone that each device and each bus is local to.

They are read from files because libudev only ever looks at /sys, and the host's sysfs may be mounted elsewhere.
"""

import logging
import os
import re
from collections.abc import Container
from pathlib import Path

import msgspec

log = logging.getLogger(__name__)

# Keyed by the start of the class code: a base class, or a base class and a subclass.
_KINDS = {
    "0200": "network",  # Ethernet
    "0207": "network",  # InfiniBand
    "0208": "network",  # fabric controllers, such as Omni-Path
    "0c06": "network",  # InfiniBand adapters that class themselves as a serial bus
    "03": "accelerator",  # display controllers
    "0b40": "accelerator",  # co-processors
    "12": "accelerator",  # processing accelerators
}
# A GPU and a BMC's console both call themselves VGA, so only the maker tells them apart.
_DISPLAY = "03"
_3D_CONTROLLER = "0302"
_GPU_VENDORS = {"10de", "1002", "8086"}  # NVIDIA, AMD, Intel
_CONSOLE_CHIPS = {("1002", "515e"), ("1002", "4752")}  # ES1000 and Rage XL, on older server boards

_BUS = "[0-9a-f]{4,8}:[0-9a-f]{2}"
_ADDRESS = re.compile(rf"({_BUS}):[0-9a-f]{{2}}\.[0-7]")
_ROOT = re.compile(rf"/pci({_BUS})(?=/)")


class PciDevice(msgspec.Struct, frozen=True):
    address: str
    kind: str  # "network" or "accelerator"
    vendor: str  # 4 hex digits
    device: str  # 4 hex digits
    zone: int | None  # as the firmware gives it, so it may name a zone that is not online
    virtual: bool  # an SR-IOV virtual function


def scan_pci(sysfs: Path) -> tuple[PciDevice, ...]:
    """The devices by address. One that is malformed, or is unplugged during the scan, is left out."""
    devices = []
    for folder in _device_folders(sysfs):
        try:
            if device := _read_device(folder):
                devices.append(device)
        except (OSError, ValueError) as error:
            log.debug("leaving out PCI device %s: %s", folder.name, error)
    return tuple(devices)


def scan_buses(sysfs: Path, zone_ids: Container[int]) -> dict[str, int]:
    """The zone of each "domain:bus" whose devices, of any class, are all in the same one of these zones.

    A root bus has all the devices below it, because a DRA driver may name only the root of such a device.
    """
    found: dict[str, set[int | None]] = {}
    for folder in _device_folders(sysfs):
        try:
            zone, buses = _read_zone(folder), _buses_of(folder)
            if zone is None and not folder.exists():  # it was unplugged, and says nothing against the others
                continue
        except OSError as error:
            log.debug("leaving out PCI device %s: %s", folder.name, error)
            continue
        for bus in buses:
            found.setdefault(bus, set()).add(zone)
    agreed = {bus: zones.pop() for bus, zones in found.items() if len(zones) == 1}
    return {bus: zone for bus, zone in agreed.items() if zone is not None and zone in zone_ids}


def _device_folders(sysfs: Path) -> list[Path]:
    bus = sysfs / "bus/pci/devices"
    try:
        return sorted(bus.iterdir())
    except FileNotFoundError:  # a machine without PCI
        return []
    except OSError as error:
        log.warning("cannot list %s, so no PCI devices are reported: %s", bus, error.strerror)
        return []


def _buses_of(folder: Path) -> list[str]:
    """The device's own bus and its roots. It has two roots if it is behind a bridge to another domain, such as VMD."""
    if not (address := _ADDRESS.fullmatch(folder.name)):
        return []
    return [address[1], *_ROOT.findall(str(folder.readlink()) if folder.is_symlink() else "")]


def _read_device(folder: Path) -> PciDevice | None:
    code = _read_hex(folder / "class", digits=6)
    kind = _KINDS.get(code[:4]) or _KINDS.get(code[:2])
    if kind is None:
        return None
    vendor, device = _read_hex(folder / "vendor", digits=4), _read_hex(folder / "device", digits=4)
    if code.startswith(_DISPLAY) and not _is_gpu(code, vendor, device):
        return None
    return PciDevice(folder.name, kind, vendor, device, _read_zone(folder), os.path.lexists(folder / "physfn"))


def _is_gpu(code: str, vendor: str, device: str) -> bool:
    return code.startswith(_3D_CONTROLLER) or (vendor in _GPU_VENDORS and (vendor, device) not in _CONSOLE_CHIPS)


def _read_zone(folder: Path) -> int | None:
    try:
        zone = int(_read(folder / "numa_node"))
    except (FileNotFoundError, ValueError):  # kernels without NUMA have no such file
        return None
    return zone if zone >= 0 else None


def _read_hex(path: Path, digits: int) -> str:
    value = int(_read(path), 16)
    if not 0 <= value < 16**digits:
        raise ValueError(f"{path.name} is not {digits} hex digits")
    return f"{value:0{digits}x}"


def _read(path: Path) -> bytes:
    return path.read_bytes().rstrip(b"\n\0")
