"""The scanner in plain Python: what tests compare the C with, and what the benchmark measures it against.

It reads the same files as the C, and skips the same ones.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import psutil

from numafit.bits import ids_of, mask_of, union
from numafit_agent.hardware.sysfs import Hardware, HardwareError, HardwareZone

T = TypeVar("T")
Group = tuple[int, int | None]  # an id, and the members where the kernel lists them

MAX_CPUS = 8192
MAX_ZONES = 1024
MAX_PAGE_SIZES = 32
MAX_CACHE_INDEXES = 16
MAX_FILE_SIZE = 65536

_PADDING = b" \t\n\0"
_RANGE = re.compile(rb"(\d{1,18})(?:-(\d{1,18}))?")
_MAP = re.compile(rb"[0-9a-f]{1,8}(?:,[0-9a-f]{1,8})*")
_INTEGER = re.compile(rb"-?\d{1,18}")
_DISTANCES = re.compile(rb"(?: *\d{1,18}(?!\d))*")
_KIB = re.compile(rb" *(\d{1,18}) kB")
_ID = re.compile(r"0|[1-9][0-9]{0,17}")


def parse_list(text: bytes, limit: int = MAX_CPUS) -> int:
    text = text.rstrip(_PADDING)
    mask = 0
    for part in text.split(b",") if text else ():
        match = _RANGE.fullmatch(part)
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) < limit:
            raise ValueError(f"not a list of ids below {limit}")
        mask |= (2 << last) - (1 << first)
    return mask


def parse_map(text: bytes) -> int:
    text = text.rstrip(_PADDING)
    if not _MAP.fullmatch(text) or (mask := int(b"".join(word.zfill(8) for word in text.split(b",")), 16)) >> MAX_CPUS:
        raise ValueError(f"not a mask of ids below {MAX_CPUS}")
    return mask


def parse_integer(text: bytes) -> int:
    text = text.rstrip(_PADDING)
    if not _INTEGER.fullmatch(text):
        raise ValueError("not a whole number")
    return int(text)


def parse_distances(text: bytes) -> list[int]:
    text = text.rstrip(_PADDING)
    if not _DISTANCES.fullmatch(text) or len(row := text.split()) > MAX_ZONES:
        raise ValueError("not a row of distances")
    return [int(distance) for distance in row]


def parse_memtotal(text: bytes) -> int:
    if not (match := _KIB.match(text.partition(b"MemTotal:")[2])):
        raise ValueError("no MemTotal in kB")
    return int(match[1])


def parse_name(name: str, prefix: str, suffix: str = "") -> int | None:
    number = name.removeprefix(prefix).removesuffix(suffix)
    return int(number) if name == prefix + number + suffix and _ID.fullmatch(number) else None


def scan(sysfs: Path) -> Hardware:
    cpu_folder = f"{sysfs}/devices/system/cpu"
    if not Path(cpu_folder).is_dir():
        raise HardwareError(f"{cpu_folder}: missing, so this is not a sysfs")
    if not (cpus := _online_cpus(cpu_folder)):
        raise HardwareError(f"{cpu_folder}: no CPU is online")
    zones = _zones(f"{sysfs}/devices/system/node", cpus) or [_whole_machine(sysfs, cpus)]
    if not (cpus := union(zone.cpus for zone in zones)):
        raise HardwareError(f"{sysfs}/devices/system/node: no zone has a CPU")

    before = None
    while cpus != before:
        before = cpus
        cores, cpus = _split(cpu_folder, cpus, _core)
        packages, cpus = _split(cpu_folder, cpus, _package)
        caches, cpus = _split(cpu_folder, cpus, _cache, optional=True)
    if not cpus:
        raise HardwareError(f"{cpu_folder}: no CPU is online")

    sockets: dict[int, int] = {}
    for id_, members in sorted(packages):
        sockets[id_] = sockets.get(id_, 0) | members
    return Hardware(
        zones=tuple(HardwareZone(z.id, z.cpus & cpus, z.memory, z.hugepages, z.distances) for z in zones),
        cores=tuple(members for _, members in cores),
        sockets=tuple(sockets.values()),
        caches=tuple(members for _, members in sorted(caches, key=lambda cache: cache[0])),
    )


def _read(path: str, parse: Callable[[bytes], T]) -> T | None:
    """None if the file is absent or empty."""
    try:
        # Paths are strings, and reads unbuffered, because pathlib and buffering would double the time per file.
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            text = file.read()
        if len(text) > MAX_FILE_SIZE:
            raise ValueError("too long")
        return parse(text) if text.rstrip(_PADDING) else None
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise HardwareError(f"{path}: {error}") from error


def _read_integer(path: str, least: int = 0) -> int | None:
    value = _read(path, parse_integer)
    if value is not None and value < least:
        raise HardwareError(f"{path}: below {least}")
    return value


def _read_id(path: str) -> int:
    id_ = _read_integer(path, least=-1)
    return -1 if id_ is None else id_


def _read_cpus(folder: str, names: Iterable[str]) -> int | None:
    """The set in the first of these files that has one."""
    for name in names:
        if (cpus := _read(f"{folder}/{name}", parse_list if name.endswith("list") else parse_map)) is not None:
            return cpus
    return None


def _numbered(folder: str, prefix: str, suffix: str = "") -> list[int]:
    try:
        names = [entry.name for entry in Path(folder).iterdir()]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise HardwareError(f"{folder}: {error}") from error
    return [number for name in names if (number := parse_name(name, prefix, suffix)) is not None]


def _ids(folder: str, prefix: str, limit: int) -> int:
    ids = _numbered(folder, prefix)
    if max(ids, default=0) >= limit:
        raise HardwareError(f"{folder}: {prefix}{max(ids)} is beyond the highest id")
    return mask_of(ids)


def _is_online(cpu: str) -> bool:
    online = _read_integer(f"{cpu}/online")
    return Path(cpu).exists() if online is None else online > 0


def _online_cpus(folder: str) -> int:
    if (cpus := _read(f"{folder}/online", parse_list)) is not None:
        return cpus
    return mask_of(cpu for cpu in ids_of(_ids(folder, "cpu", MAX_CPUS)) if _is_online(f"{folder}/cpu{cpu}"))


def _zones(folder: str, unclaimed: int) -> list[HardwareZone]:
    listed = _ids(folder, "node", MAX_ZONES)
    online = _read(f"{folder}/online", lambda text: parse_list(text, MAX_ZONES))
    possible = _read(f"{folder}/possible", lambda text: parse_list(text, MAX_ZONES)) or 0
    online = listed if online is None else online
    ids = list(ids_of(listed & online))
    zones = []
    for id_ in ids:
        zone = f"{folder}/node{id_}"
        cpus = unclaimed & (_read_cpus(zone, ("cpulist", "cpumap")) or 0)
        unclaimed &= ~cpus
        memory = (_read(f"{zone}/meminfo", parse_memtotal) or 0) * 1024
        hugepages = _hugepages(f"{zone}/hugepages")
        zones.append(HardwareZone(id_, cpus, memory, hugepages, _distances(zone, ids, online, possible)))
    return zones


def _whole_machine(sysfs: Path, cpus: int) -> HardwareZone:
    return HardwareZone(0, cpus, psutil.virtual_memory().total, _hugepages(f"{sysfs}/kernel/mm/hugepages"), ((0, 10),))


def _hugepages(folder: str) -> tuple[tuple[int, int], ...]:
    sizes = _numbered(folder, "hugepages-", "kB")
    if len(sizes) > MAX_PAGE_SIZES:
        raise HardwareError(f"{folder}: too many page sizes")
    counts = {size: _read_integer(f"{folder}/hugepages-{size}kB/nr_hugepages") for size in sizes}
    return tuple(sorted((size * 1024, count) for size, count in counts.items() if count is not None))


def _distances(zone: str, ids: list[int], online: int, possible: int) -> tuple[tuple[int, int], ...]:
    row = _read(f"{zone}/distance", parse_distances) or []
    columns = online if len(row) == online.bit_count() else possible
    if len(row) != columns.bit_count():
        return ()
    distances = dict(zip(ids_of(columns), row, strict=True))
    return tuple((id_, distances[id_]) for id_ in ids) if all(id_ in distances for id_ in ids) else ()


def _core(cpu: str) -> Group:
    return -1, _read_cpus(f"{cpu}/topology", ("thread_siblings_list", "core_cpus_list", "thread_siblings", "core_cpus"))


def _package(cpu: str) -> Group:
    names = ("core_siblings_list", "package_cpus_list", "core_siblings", "package_cpus")
    return _read_id(f"{cpu}/topology/physical_package_id"), _read_cpus(f"{cpu}/topology", names)


def _find_l3(cpu: str) -> str | None:
    if _read_integer(f"{cpu}/cache/index3/level") == 3:
        return f"{cpu}/cache/index3"
    for index in range(MAX_CACHE_INDEXES):
        level = _read_integer(f"{cpu}/cache/index{index}/level")
        if level == 3:
            return f"{cpu}/cache/index{index}"
        if level is None:
            break
    return None


def _cache(cpu: str) -> Group:
    if (folder := _find_l3(cpu)) is None:
        return -1, None
    return _read_id(f"{folder}/id"), _read_cpus(folder, ("shared_cpu_list", "shared_cpu_map"))


def _split(
    folder: str, cpus: int, read_group: Callable[[str], Group], optional: bool = False
) -> tuple[list[tuple[int, int]], int]:
    """Each group's id and members, and the CPUs that are still online."""
    groups = []
    left = cpus
    while left:
        lowest = left & -left
        cpu = f"{folder}/cpu{lowest.bit_length() - 1}"
        id_, listed = read_group(cpu)
        members = left & (lowest | (listed or 0))
        left &= ~members
        if listed is None and not _is_online(cpu):
            cpus &= ~lowest
        elif listed is not None or not optional:
            groups.append((id_, members))
    return groups, cpus
