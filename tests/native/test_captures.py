"""Captures of real machines, from hwloc's tests. They are not part of the project, so these skip without them.

The expected values are read from the captures' own files, not from the scanner's output.
"""

import tarfile
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from native import reference
from numafit.bits import format_list
from numafit_agent.hardware.pci import scan_pci
from numafit_agent.hardware.sysfs import scan

CAPTURES = Path(__file__).resolve().parents[3] / "shared/sysfs"
pytestmark = pytest.mark.skipif(not CAPTURES.is_dir(), reason="no captures in ../shared/sysfs")


class Expected(NamedTuple):
    cpus: dict[int, str]
    memory_kib: list[int]
    hugepages: dict[int, int]  # KiB -> count, in every zone that has memory
    last_distances: list[int]
    cores: list[str]
    sockets: list[str]
    caches: list[str]
    pci: tuple[tuple[str, int | None], ...] = ()  # kind and zone, by address


def runs(count, size):
    return [f"{start}-{start + size - 1}" for start in range(0, count * size, size)]


def singles(*bounds):
    return [str(cpu) for cpu in range(*bounds)]


NONE_RESERVED = {2048: 0, 1048576: 0}
EVERY_FOURTH = [",".join(singles(first, 40, 4)) for first in range(4)]
HYPERTHREADED = ["0-7,16-23", "8-15,24-31"]
ODD = ",".join(singles(5, 20, 2))
NIC, CARD = ("network", 0), ("accelerator", 0)

MACHINES = {
    "128arm-2pa2n8cluster4co": Expected(
        cpus=dict(enumerate(runs(4, 32))),
        memory_kib=[131732940, 132117940, 132117936, 131062408],
        hugepages={64: 0, 32768: 0, **NONE_RESERVED},
        last_distances=[33, 32, 16, 10],
        cores=singles(128),
        sockets=runs(2, 64),
        caches=runs(4, 32),
    ),
    "256ppc-8n8s4t": Expected(
        cpus=dict(zip([0, 1, 4, 5, 8, 9, 12, 13], runs(8, 32), strict=True)),
        memory_kib=[58458112, 66322432, 66846720, 67108864, 66846720, 67108864, 66846720, 56885248],
        hugepages={},
        last_distances=[40, 40, 40, 40, 40, 40, 20, 10],
        cores=runs(64, 4),
        sockets=["0-255"],
        caches=runs(64, 4),
    ),
    "2arm-2c": Expected(
        cpus={0: "0-1"},
        memory_kib=[psutil.virtual_memory().total // 1024],
        hugepages={},
        last_distances=[10],
        cores=singles(2),
        sockets=["0-1"],
        caches=[],
    ),
    "32intel64-2p8co2t+8ve": Expected(
        cpus=dict(enumerate(HYPERTHREADED)),
        memory_kib=[47925628, 49519964],
        hugepages={2048: 2048, 1048576: 0},
        last_distances=[21, 10],
        cores=[f"{cpu},{cpu + 16}" for cpu in range(16)],
        sockets=HYPERTHREADED,
        caches=HYPERTHREADED,
        pci=(NIC, *[CARD] * 5, NIC, *[CARD] * 3, NIC, NIC),
    ),
    "40intel64-2g2n4c+pcilocality": Expected(
        cpus=dict(enumerate(EVERY_FOURTH)),
        memory_kib=[134204252, 134217728, 134217728, 134217728],
        hugepages={2048: 0},
        last_distances=[20, 20, 20, 10],
        cores=singles(40),
        sockets=EVERY_FOURTH,
        caches=EVERY_FOURTH,
        pci=(*[("network", None)] * 4, ("network", 2)),
    ),
    "48amd64-4pa2n6c-sparse": Expected(
        cpus=dict(zip([0, 1, 2, 33, 34, 45, 72, 73], runs(8, 6), strict=True)),
        memory_kib=[8386460, 16777216, *[8388608, 16777216] * 3],
        hugepages={2048: 0},
        last_distances=[22, 16, 16, 22, 22, 16, 16, 10],
        cores=singles(48),
        sockets=runs(4, 12),
        caches=runs(8, 6),
    ),
    "fakememinitiators-1np2c+1npp+gi": Expected(
        cpus=dict(enumerate(runs(4, 2) + [""] * 7)),
        memory_kib=[0, 0, 0, 0, 0, 97447340, 99090348, 778043392, 97542052, 99051020, 780140544],
        hugepages=NONE_RESERVED,
        last_distances=[28, 17, 28, 17, 13, 28, 28, 28, 17, 17, 10],
        cores=singles(8),
        sockets=["0-1,4-5", "2-3,6-7"],
        caches=[],
    ),
    "offline-cpu0-node0": Expected(
        cpus={1: ODD},
        memory_kib=[67108864],
        hugepages=NONE_RESERVED,
        last_distances=[10],
        cores=singles(5, 20, 2),
        sockets=[ODD],
        caches=[ODD],
    ),
}


def test_every_capture_has_expectations():
    assert {path.name.removesuffix(".tar.bz2") for path in CAPTURES.glob("*.tar.bz2")} == set(MACHINES)


@pytest.mark.parametrize("name", MACHINES)
def test_a_real_machine_is_read_right(tmp_path, name):
    with tarfile.open(CAPTURES / f"{name}.tar.bz2") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Python before 3.11.4 has no filters
        archive.extractall(tmp_path)
    (sysfs,) = tmp_path.glob("*/sys")
    expected, found = MACHINES[name], scan(sysfs)

    assert [(zone.id, format_list(zone.cpus)) for zone in found.zones] == list(expected.cpus.items())
    assert [zone.memory for zone in found.zones] == [kib * 1024 for kib in expected.memory_kib]
    hugepages = tuple(sorted((kib * 1024, count) for kib, count in expected.hugepages.items()))
    assert [zone.hugepages for zone in found.zones] == [hugepages if kib else () for kib in expected.memory_kib]
    assert found.zones[-1].distances == tuple(zip(expected.cpus, expected.last_distances, strict=True))
    assert all(dict(zone.distances)[zone.id] == 10 for zone in found.zones)
    assert list(map(format_list, found.cores)) == expected.cores
    assert list(map(format_list, found.sockets)) == expected.sockets
    assert list(map(format_list, found.caches)) == expected.caches
    assert tuple((device.kind, device.zone) for device in scan_pci(sysfs)) == expected.pci
    assert found == reference.scan(sysfs)
