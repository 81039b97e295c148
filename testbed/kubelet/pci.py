"""Synthetic PCI devices: the folders and links that the kernel makes for one."""

import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PciDevice:
    """By default it is a GPU that sits directly on a root bus."""

    address: str  # such as 0000:3b:00.0
    numa: int = -1  # as the firmware gives it, where -1 means none
    root: str = ""  # the PCIe root above it, such as pci0000:3a
    class_code: int = 0x030200
    vendor: int = 0x10DE
    device: int = 0x2330

    def plug(self, sysfs: Path) -> None:
        """No uevent announces it, so an agent that is running sees it only at its next periodic scan."""
        folder, link = sysfs / self._folder, sysfs / "bus/pci/devices" / self.address
        folder.mkdir(parents=True)
        ids = {"class": f"{self.class_code:#08x}", "vendor": f"{self.vendor:#06x}", "device": f"{self.device:#06x}"}
        for name, text in {**ids, "numa_node": str(self.numa)}.items():
            (folder / name).write_text(f"{text}\n")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"../../../{self._folder}")

    def unplug(self, sysfs: Path) -> None:
        (sysfs / "bus/pci/devices" / self.address).unlink()
        shutil.rmtree(sysfs / self._folder)

    @property
    def _folder(self) -> str:
        root = self.root or f"pci{self.address.rpartition(':')[0]}"
        return f"devices/{root}/{self.address}"
