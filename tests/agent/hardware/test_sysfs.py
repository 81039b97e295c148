"""Made-up machines, one for each oddity of real ones."""

import os
from pathlib import Path

import psutil
import pytest

from native import reference
from numafit.bits import format_list, union
from numafit_agent.hardware import sysfs as hardware
from numafit_agent.hardware.sysfs import Hardware, HardwareError, HardwareZone
from tests.agent.sysfs_trees import CPU, GIB, NODE, Machine, Zone, remove, write

MIB = 1 << 20
TWO_ZONES = Machine({0: Zone("0-3"), 1: Zone("4-7")})
SMT = Machine({0: Zone("0-1,4-5"), 1: Zone("2-3,6-7")}, cores=["0,4", "1,5", "2,6", "3,7"])


def scan(sysfs):
    """Every scenario holds for the reference too."""
    found = hardware.scan(sysfs)
    assert found == reference.scan(sysfs)
    return found


def lists(masks):
    return [format_list(mask) for mask in masks]


def zone_cpus(found):
    return {zone.id: format_list(zone.cpus) for zone in found.zones}


def test_a_two_socket_server_is_read_whole(tmp_path):
    zones = {0: Zone("0-1,4-5", 8 * GIB, {GIB: 0, 2 * MIB: 32}), 1: Zone("2-3,6-7", 4 * GIB, {64 << 10: 5})}
    Machine(zones, cores=SMT.cores).write(tmp_path)
    expected = Hardware(
        zones=(
            HardwareZone(0, 0b00110011, 8 * GIB, ((2 * MIB, 32), (GIB, 0)), ((0, 10), (1, 22))),
            HardwareZone(1, 0b11001100, 4 * GIB, ((64 << 10, 5),), ((0, 21), (1, 10))),
        ),
        cores=(0b00010001, 0b00100010, 0b01000100, 0b10001000),
        sockets=(0b00110011, 0b11001100),
        caches=(0b00110011, 0b11001100),
    )
    assert {scan(tmp_path)} == {expected}


def test_a1_zones_without_memory_or_without_cpus_are_kept(tmp_path):
    Machine({0: Zone("0-3", hugepages={2 * MIB: 0}), 1: Zone("4-7", 0), 2: Zone("", 4 * GIB)}).write(tmp_path)
    _, cpus_only, memory_only = scan(tmp_path).zones
    assert (cpus_only.cpus, cpus_only.memory, cpus_only.hugepages) == (0xF0, 0, ())
    assert (memory_only.cpus, memory_only.memory) == (0, 4 * GIB)


def test_a2_distances_go_by_id_and_not_by_position(tmp_path):
    Machine({0: Zone("0-3"), 8: Zone("4-7")}).write(tmp_path)
    rows = {f"{NODE}/node0/distance": "10 40", f"{NODE}/node8/distance": "40 10"}
    write(tmp_path, {f"{NODE}/possible": "0-15", **rows})
    assert {zone.id: zone.distances for zone in scan(tmp_path).zones} == {0: ((0, 10), (8, 40)), 8: ((0, 40), (8, 10))}


def test_ids_reach_the_limits_and_sort_as_numbers(tmp_path):
    Machine({2: Zone("0"), 10: Zone("63-64"), 72: Zone("127"), 1023: Zone("8191")}).write(tmp_path)
    assert list(zone_cpus(scan(tmp_path)).items()) == [(2, "0"), (10, "63-64"), (72, "127"), (1023, "8191")]


def test_a_list_longer_than_a_page_is_read_to_its_end(tmp_path):
    even = ",".join(map(str, range(0, 8192, 2)))
    Machine({0: Zone("0,8190")}).write(tmp_path)
    write(tmp_path, {f"{NODE}/node0/cpulist": even})
    assert zone_cpus(scan(tmp_path)) == {0: "0,8190"}


@pytest.mark.parametrize(
    "absent",
    [
        pytest.param(["**/*list"], id="masks only"),
        pytest.param([f"{CPU}/online", f"{NODE}/online", f"{NODE}/possible"], id="no lists of what is online"),
        pytest.param(["**/online"], id="no online file at all"),
        pytest.param([f"{CPU}/cpu[4-7]/*"], id="the second thread of a core is never asked"),
    ],
)
def test_files_with_a_substitute_may_be_absent(tmp_path, absent):
    expected = scan(SMT.write(tmp_path))
    remove(tmp_path, *absent)
    assert scan(tmp_path) == expected


def test_a_cpu_whose_online_file_is_empty_is_online(tmp_path):
    """One real machine has such a file for every CPU, no list of online CPUs, and no L3."""
    expected = scan(Machine(TWO_ZONES.zones, caches={}).write(tmp_path))
    for cpu in range(8):
        (tmp_path / CPU / f"cpu{cpu}/online").write_bytes(b"")
    assert scan(tmp_path) == expected
    remove(tmp_path, f"{CPU}/online")
    assert scan(tmp_path) == expected


@pytest.mark.parametrize("blank", [b"", b"\n", b" \n\0"])
def test_any_file_that_is_empty_is_read_as_if_it_were_absent(tmp_path, blank):
    machine = Machine({0: Zone("0,2", hugepages={2 * MIB: 4}), 1: Zone("1,3")}, cores=["0,2", "1,3"])
    machine.write(tmp_path)
    for name, text in machine.files().items():
        remove(tmp_path, name)
        expected = scan(tmp_path)
        (tmp_path / name).write_bytes(blank)
        assert scan(tmp_path) == expected, name
        write(tmp_path, {name: text})


@pytest.mark.parametrize("pattern", ["**/*list", f"{CPU}/online", f"{NODE}/online"])
def test_the_substitute_of_an_empty_list_is_read(tmp_path, pattern):
    expected = scan(SMT.write(tmp_path))
    for path in tmp_path.glob(pattern):
        path.write_bytes(b"")
    assert scan(tmp_path) == expected


@pytest.mark.parametrize("lists_too", [True, False])
def test_siblings_are_found_under_their_newer_names(tmp_path, lists_too):
    files = {
        name.replace("thread_siblings", "core_cpus").replace("core_siblings", "package_cpus"): text
        for name, text in SMT.files().items()
        if lists_too or not name.endswith("list")
    }
    assert scan(write(tmp_path / "new", files)) == scan(SMT.write(tmp_path / "old"))


def test_trailing_nuls_are_ignored(tmp_path):
    expected = scan(SMT.write(tmp_path))
    for name, text in SMT.files().items():
        (tmp_path / name).write_text(f"{text}\n\0")
    assert scan(tmp_path) == expected


def test_offline_cpus_are_left_out_even_where_lists_still_name_them(tmp_path):
    write(SMT.write(tmp_path), {f"{CPU}/online": "1-6"})
    remove(tmp_path, f"{CPU}/cpu[07]/topology")
    found = scan(tmp_path)
    assert zone_cpus(found) == {0: "1,4-5", 1: "2-3,6"}
    assert lists(found.cores) == ["1,5", "2,6", "3", "4"]
    assert lists(found.sockets) == lists(found.caches) == ["1,4-5", "2-3,6"]


def test_without_the_online_list_each_cpu_is_asked(tmp_path):
    write(TWO_ZONES.write(tmp_path), {f"{CPU}/cpu5/online": "0", f"{CPU}/cpufreq/boost": "1"})
    remove(tmp_path, f"{CPU}/online", f"{CPU}/cpu0/online")
    assert zone_cpus(scan(tmp_path)) == {0: "0-3", 1: "4,6-7"}


@pytest.mark.parametrize("gone", ["cpu4", "cpu4/topology", "cpu4/topology/core_siblings*", "cpu4/cache"])
def test_a_cpu_that_vanishes_at_any_step_of_the_scan_is_in_no_group(tmp_path, gone):
    write(TWO_ZONES.write(tmp_path), {f"{CPU}/cpu4/online": "0"})  # the online list, read earlier, still has it
    remove(tmp_path, f"{CPU}/{gone}")
    found = scan(tmp_path)
    assert zone_cpus(found) == {0: "0-3", 1: "5-7"}
    assert lists(found.cores) == list("0123567")
    assert lists(found.sockets) == lists(found.caches) == ["0-3", "5-7"]


def test_cpus_that_tell_no_topology_are_single_cores_of_one_socket(tmp_path):
    remove(SMT.write(tmp_path), f"{CPU}/cpu*/*")
    found = scan(tmp_path)
    assert (lists(found.cores), lists(found.sockets), found.caches) == (list("01234567"), ["0-7"], ())


@pytest.mark.parametrize("row", ["21 10", " 10"], ids=["row of possible zones", "row of online zones"])
def test_an_offline_zone_takes_its_cpus_and_its_distance_with_it(tmp_path, row):
    write(TWO_ZONES.write(tmp_path), {f"{NODE}/online": "1", f"{NODE}/node1/distance": row})
    found = scan(tmp_path)
    assert found.zones == (HardwareZone(1, 0xF0, 8 * GIB, (), ((1, 10),)),)
    assert (lists(found.cores), lists(found.sockets)) == (list("4567"), ["4-7"])


def test_a_zone_that_vanishes_does_not_shift_the_distances_of_the_rest(tmp_path):
    Machine({0: Zone("0"), 1: Zone(""), 2: Zone("1")}).write(tmp_path)
    remove(tmp_path, f"{NODE}/node1")
    assert [zone.distances for zone in scan(tmp_path).zones] == [((0, 10), (2, 24)), ((0, 22), (2, 10))]


def test_distances_that_are_absent_or_fit_no_list_of_zones_are_unknown(tmp_path):
    write(TWO_ZONES.write(tmp_path), {f"{NODE}/node1/distance": "21 10 21"})
    remove(tmp_path, f"{NODE}/node0/distance")
    assert [zone.distances for zone in scan(tmp_path).zones] == [(), ()]


def test_a_cpu_that_emulated_zones_share_counts_in_the_lowest(tmp_path):
    Machine({0: Zone("0-3"), 1: Zone("0-3")}).write(tmp_path)
    assert zone_cpus(scan(tmp_path)) == {0: "0-3", 1: ""}


def test_sockets_and_caches_follow_their_ids(tmp_path):
    Machine(TWO_ZONES.zones, sockets={8442: "0-3", 36: "4-7"}, caches={2: "0-1", 0: "2-3", 1: "4-7"}).write(tmp_path)
    found = scan(tmp_path)
    assert (lists(found.sockets), lists(found.caches)) == (["4-7", "0-3"], ["2-3", "4-7", "0-1"])
    remove(tmp_path, f"{CPU}/cpu*/cache/*/id")
    assert lists(scan(tmp_path).caches) == ["0-1", "2-3", "4-7"]


def test_packages_that_all_have_id_minus_one_are_one_socket(tmp_path):
    write(TWO_ZONES.write(tmp_path), {f"{CPU}/cpu{cpu}/topology/physical_package_id": "-1" for cpu in range(8)})
    assert lists(scan(tmp_path).sockets) == ["0-7"]


def test_the_l3_is_found_by_level_and_some_cores_may_have_none(tmp_path):
    Machine({0: Zone("0-3")}, caches={}).write(tmp_path)
    write(tmp_path, {f"{CPU}/cpu{cpu}/cache/index0/level": "1" for cpu in range(4)})
    l3_then_l4 = {"index1/level": "3", "index1/shared_cpu_list": "2-3", "index3/level": "4"}
    write(tmp_path / CPU / "cpu2/cache", l3_then_l4)
    assert lists(scan(tmp_path).caches) == ["2-3"]


@pytest.mark.parametrize("absent", [NODE, f"{NODE}/*"])
def test_a_kernel_without_numa_is_one_zone(tmp_path, absent):
    write(SMT.write(tmp_path), {"kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "16"})
    remove(tmp_path, absent)
    found = scan(tmp_path)
    assert found.zones == (HardwareZone(0, 0xFF, psutil.virtual_memory().total, ((2 * MIB, 16),), ((0, 10),)),)
    assert lists(found.cores) == SMT.cores


def test_this_machine_has_the_cpus_that_this_process_runs_on():
    cpus = union(zone.cpus for zone in hardware.scan(Path("/sys")).zones)
    assert all(cpus >> cpu & 1 for cpu in os.sched_getaffinity(0))


def refusal(sysfs):
    with pytest.raises(HardwareError):
        reference.scan(sysfs)
    with pytest.raises(HardwareError) as caught:
        hardware.scan(sysfs)
    return str(caught.value)


def test_a_folder_that_is_no_sysfs_is_refused(tmp_path):
    assert refusal(tmp_path).startswith(f"{tmp_path}/{CPU}: missing, so this is not a sysfs")
    assert refusal(tmp_path / "typo") == f"{tmp_path}/typo: No such file or directory"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cpu/online", "0-8192", "cpu/online: not a list of ids below 8192"),
        ("cpu/online", "9", "node: no zone has a CPU"),
        ("cpu/online", "0," * 40000 + "0", "cpu/online: longer than 65536 bytes"),
        ("cpu/cpu4/topology/physical_package_id", "-2", "cpu/cpu4/topology/physical_package_id: not a whole number"),
        ("node/online", "0-1024", "node/online: not a list of ids below 1024"),
        ("node/node1024/cpulist", "", "node: node1024 is beyond the highest id, 1023"),
        ("node/node1/cpulist", "7-4", "node/node1/cpulist: not a list"),
        ("node/node1/meminfo", "Node 1 MemFree: 4 kB", "node/node1/meminfo: no MemTotal"),
        ("node/node1/distance", "far", "node/node1/distance: not a row"),
        ("node/node1/hugepages", "", "node/node1/hugepages: Not a directory"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, text, message):
    write(TWO_ZONES.write(tmp_path), {f"devices/system/{name}": text})
    assert refusal(tmp_path).startswith(f"{tmp_path}/devices/system/{message}")


def test_a_machine_with_every_cpu_offline_is_refused(tmp_path):
    write(TWO_ZONES.write(tmp_path), {f"{CPU}/online": ""} | {f"{CPU}/cpu{cpu}/online": "0" for cpu in range(8)})
    assert refusal(tmp_path) == f"{tmp_path}/{CPU}: no CPU is online"


def test_too_many_page_sizes_are_refused(tmp_path):
    Machine({0: Zone("0", hugepages={MIB << shift: 0 for shift in range(33)})}).write(tmp_path)
    assert refusal(tmp_path).endswith("node0/hugepages: more than 32 page sizes")


def test_scans_leave_no_file_open_whether_they_succeed_or_fail(tmp_path):
    good = SMT.write(tmp_path / "good")
    bad = write(SMT.write(tmp_path / "bad"), {f"{CPU}/cpu2/cache/index3/id": "?"})
    before = psutil.Process().num_fds()
    scan(good)
    refusal(bad)
    assert psutil.Process().num_fds() <= before
