"""Which PCI devices are reported, and where."""

import pytest

from numafit_agent.hardware.pci import PciDevice, scan_pci
from tests.agent.sysfs_trees import remove, write


def plug(sysfs, address, code="0x020000", vendor="0x8086", device="0x1593", zone="0"):
    files = {"class": code, "vendor": vendor, "device": device, "numa_node": zone}
    folder = write(sysfs / "devices/pci0000:00" / address, files)
    link = sysfs / "bus/pci/devices" / address
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(folder)
    return folder


def test_devices_come_by_address_with_their_zones(tmp_path):
    plug(tmp_path, "0000:81:00.0", "0x030200", "0x10de", "0x20b5", zone="1")
    (plug(tmp_path, "0000:17:01.0", device="0x1889") / "physfn").symlink_to("../0000:17:00.0")
    plug(tmp_path, "0000:17:00.0", device="0x0d58\n\0")
    assert scan_pci(tmp_path) == (
        PciDevice("0000:17:00.0", "network", "8086", "0d58", zone=0, virtual=False),
        PciDevice("0000:17:01.0", "network", "8086", "1889", zone=0, virtual=True),
        PciDevice("0000:81:00.0", "accelerator", "10de", "20b5", zone=1, virtual=False),
    )


@pytest.mark.parametrize(
    ("code", "vendor", "device", "kinds"),
    [
        pytest.param("0x020700", "0x15b3", "0x1013", ["network"], id="InfiniBand"),
        pytest.param("0x0c0600", "0x1077", "0x7322", ["network"], id="InfiniBand as a serial bus"),
        pytest.param("0x030000", "0x10de", "0x2684", ["accelerator"], id="GPU with a display"),
        pytest.param("0x038000", "0x1002", "0x740f", ["accelerator"], id="GPU as another display controller"),
        pytest.param("0x030200", "0x1ed5", "0x0100", ["accelerator"], id="3D controller of any maker"),
        pytest.param("0x0b4000", "0x1bcf", "0x001c", ["accelerator"], id="co-processor"),
        pytest.param("0x120000", "0x1da3", "0x1020", ["accelerator"], id="processing accelerator"),
        pytest.param("0x030000", "0x1a03", "0x2000", [], id="ASPEED console"),
        pytest.param("0x030000", "0x102b", "0x0532", [], id="Matrox console"),
        pytest.param("0x030000", "0x1002", "0x515e", [], id="console by a maker of GPUs"),
        pytest.param("0x028000", "0x8086", "0x2723", [], id="Wi-Fi"),
        pytest.param("0x010802", "0x8086", "0x0a54", [], id="NVMe"),
    ],
)
def test_only_network_and_accelerator_devices_count(tmp_path, code, vendor, device, kinds):
    plug(tmp_path, "0000:01:00.0", code, vendor, device)
    assert [found.kind for found in scan_pci(tmp_path)] == kinds


def test_a_device_with_no_known_zone_is_kept(tmp_path):
    plug(tmp_path, "0000:01:00.0", zone="-1")
    plug(tmp_path, "0000:02:00.0", zone="?")
    remove(plug(tmp_path, "0000:03:00.0"), "numa_node")
    assert [device.zone for device in scan_pci(tmp_path)] == [None, None, None]


def test_odd_and_vanishing_devices_do_not_hide_the_rest(tmp_path):
    remove(plug(tmp_path, "0000:01:00.0").parent, "0000:01:00.0")
    remove(plug(tmp_path, "0000:02:00.0"), "vendor")
    plug(tmp_path, "0000:03:00.0", code="\xff")
    plug(tmp_path, "0000:04:00.0", vendor="0x12345")
    plug(tmp_path, "0000:05:00.0")
    assert [device.address for device in scan_pci(tmp_path)] == ["0000:05:00.0"]


def test_a_machine_without_pci_has_no_devices_and_no_warning(tmp_path, caplog):
    assert (scan_pci(tmp_path), caplog.messages) == ((), [])


def test_a_bus_that_cannot_be_listed_is_warned_of(tmp_path, caplog):
    assert scan_pci(write(tmp_path, {"bus/pci/devices": ""})) == ()
    assert "Not a directory" in caplog.text
