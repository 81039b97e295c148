"""The network and accelerator devices on the PCI bus, and the zone that each is local to.

They are read from files because libudev only ever looks at /sys, and the host's sysfs may be mounted elsewhere.
"""

import logging
import os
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


class PciDevice(msgspec.Struct, frozen=True):
    address: str
    kind: str  # "network" or "accelerator"
    vendor: str  # 4 hex digits
    device: str  # 4 hex digits
    zone: int | None  # as the firmware gives it, so it may name a zone that is not online
    virtual: bool  # an SR-IOV virtual function


def scan_pci(sysfs: Path) -> tuple[PciDevice, ...]:
    """The devices by address. One that is malformed, or is unplugged during the scan, is left out."""
    bus = sysfs / "bus/pci/devices"
    try:
        folders = sorted(bus.iterdir())
    except FileNotFoundError:  # a machine without PCI
        return ()
    except OSError as error:
        log.warning("cannot list %s, so no PCI devices are reported: %s", bus, error.strerror)
        return ()
    devices = []
    for folder in folders:
        try:
            if device := _read_device(folder):
                devices.append(device)
        except (OSError, ValueError) as error:
            log.debug("leaving out PCI device %s: %s", folder.name, error)
    return tuple(devices)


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
