"""Which zone each PCI bus is given."""

import asyncio
import shutil

import pytest

from numafit_agent.hardware.pci import scan_buses
from numafit_agent.kubelet.podresources import PodResources
from numafit_agent.kubelet.policy_source import PolicySource
from numafit_agent.options import AgentOptions
from numafit_agent.scan.scanner import Scanner
from numafit_agent.triggers.queue import Trigger
from testbed import PciDevice

NVME = 0x010802


def buses(sysfs, *devices):
    for device in devices:
        device.plug(sysfs)
    return scan_buses(sysfs, {0, 1})


def test_a_device_of_any_class_gives_its_zone_to_its_bus_and_its_root(tmp_path):
    gpu, disk = PciDevice("0000:3b:00.0", 0, "pci0000:3a"), PciDevice("0001:80:01.0", 1, class_code=NVME)
    assert buses(tmp_path, gpu, disk) == {"0000:3a": 0, "0000:3b": 0, "0001:80": 1}


def test_a_device_in_a_nested_domain_has_both_roots(tmp_path):
    disk = PciDevice("10000:01:00.0", 1, "pci0000:80/0000:80:05.5/pci10000:00", NVME)
    assert buses(tmp_path, disk) == {"0000:80": 1, "10000:00": 1, "10000:01": 1}


@pytest.mark.parametrize("zones", [(-1, -1), (7, 7), (0, 1), (0, -1)])
def test_a_bus_is_left_out_unless_its_devices_agree_on_a_real_zone(tmp_path, zones):
    assert buses(tmp_path, *(PciDevice(f"0000:3b:00.{n}", zone) for n, zone in enumerate(zones))) == {}


def test_a_root_above_two_zones_is_left_out_and_its_buses_are_not(tmp_path):
    devices = PciDevice("0000:01:00.0", 0, "pci0000:00"), PciDevice("0000:02:00.0", 1, "pci0000:00")
    assert buses(tmp_path, *devices) == {"0000:01": 0, "0000:02": 1}


def test_a_device_that_vanishes_or_has_no_address_does_not_hide_its_bus(tmp_path):
    buses(tmp_path, PciDevice("0000:3b:00.0", 1), PciDevice("0000:3b:00.1", 1), PciDevice("odd", 0, "pci0000:3b"))
    shutil.rmtree(tmp_path / "devices/pci0000:3b/0000:3b:00.1")
    assert buses(tmp_path) == {"0000:3b": 1}


def test_hotplug_changes_the_buses(new_stand_in):
    node = new_stand_in()
    options = AgentOptions(sysfs=node.sysfs_root, kubelet_state_dir=node.root_dir, kubelet_config_uri="")
    gpu = PciDevice("0000:3b:00.0", 1)

    async def play():
        async with PodResources(options.socket_path, lambda _: None) as kubelet:
            scanner = Scanner(options, kubelet, PolicySource(options, None), None)
            assert (await scanner.snapshot({Trigger.POLL})).pci_buses == {}
            gpu.plug(node.sysfs_root)
            assert (await scanner.snapshot({Trigger.HARDWARE})).pci_buses == {"0000:3b": 1}
            gpu.unplug(node.sysfs_root)
            assert (await scanner.snapshot({Trigger.HARDWARE})).pci_buses == {}

    asyncio.run(play())
