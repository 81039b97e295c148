"""The C scanner on generated machines: sound ones against their description, damaged ones against the reference."""

import tempfile
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from native import reference
from numafit.bits import format_list, mask_of, parse_list
from numafit_agent.hardware.sysfs import Hardware, HardwareError, HardwareZone, scan
from tests.agent.sysfs_trees import CPU, Machine, Zone, distance, write
from tests.effort import EFFORT

seeded = settings(derandomize=True, database=None, deadline=None)

hugepages = st.dictionaries(st.sampled_from([64 << 10, 2 << 20, 1 << 30]), st.integers(0, 9999))
losses = st.sampled_from(
    ["*list", "*/online", "*/cpu/online", "*/node/*", "*/possible", "*/distance", "*/id", "*/topology/*", "*/cache/*"]
)
texts = st.sampled_from(["", "0", "1", "-1", "3", "0-3", "0-1023", "10 20", "ff", "8192"]) | st.text("01,- f\0")


@st.composite
def machines(draw):
    cpus = draw(st.sets(st.integers(0, 70) | st.integers(0, 8191), min_size=1, max_size=8))

    def divide(ids):
        groups = defaultdict(list)
        for cpu in sorted(cpus):
            groups[draw(st.sampled_from(ids))].append(cpu)
        return {id_: format_list(mask_of(members)) for id_, members in groups.items()}

    ids = draw(st.lists(st.integers(0, 3) | st.integers(0, 1023), min_size=1, max_size=4, unique=True))
    owned = divide(ids)
    zones = {id_: Zone(owned.get(id_, ""), draw(st.integers(0, 1 << 36)) << 10, draw(hugepages)) for id_ in ids}
    return Machine(zones, list(divide(range(5)).values()), sockets=divide([-1, 0, 36]), caches=divide(range(3)))


def described(machine):
    ids = sorted(machine.zones)
    return Hardware(
        zones=tuple(
            HardwareZone(
                id_,
                parse_list(zone.cpus),
                zone.memory,
                tuple(sorted(zone.hugepages.items())),
                tuple((other, distance(id_, other)) for other in ids),
            )
            for id_, zone in sorted(machine.zones.items())
        ),
        cores=tuple(map(parse_list, machine.cores)),
        sockets=tuple(parse_list(cpus) for _, cpus in sorted(machine.sockets.items())),
        caches=tuple(parse_list(cpus) for _, cpus in sorted(machine.caches.items())),
    )


def outcome(scanner, sysfs):
    """The hardware, or the file that is blamed."""
    try:
        return scanner(sysfs)
    except HardwareError as error:
        return str(error).partition(": ")[0]


@settings(seeded, max_examples=50)
@given(machines())
def test_a_sound_machine_is_read_as_described(machine):
    with tempfile.TemporaryDirectory() as folder:
        sysfs = machine.write(Path(folder))
        assert scan(sysfs) == reference.scan(sysfs) == described(machine)


@settings(seeded, max_examples=60 * EFFORT)
@given(machines(), st.data())
def test_a_damaged_machine_gives_the_same_result_or_blames_the_same_file(machine, data):
    files = machine.files()
    names = st.sampled_from(sorted(files))
    files |= data.draw(st.dictionaries(names, texts, max_size=4))
    lost = data.draw(st.lists(losses | names | names.map(lambda name: f"{Path(name).parent}/*"), max_size=4))
    kept = {name: text for name, text in files.items() if not any(fnmatch(name, pattern) for pattern in lost)}
    with tempfile.TemporaryDirectory() as folder:
        sysfs = write(Path(folder), {f"{CPU}/kernel_max": "8191", **kept})
        assert outcome(scan, sysfs) == outcome(reference.scan, sysfs)
