"""Made-up sysfs trees: a `Machine` describes the hardware, and `write` lays it out as the kernel would."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from numafit.bits import format_list, ids_of, mask_of, parse_list, union

GIB = 1 << 30
CPU = "devices/system/cpu"
NODE = "devices/system/node"


@dataclass(frozen=True)
class Zone:
    cpus: str
    memory: int = 8 * GIB
    hugepages: Mapping[int, int] = field(default_factory=dict)  # page size in bytes -> count


@dataclass(frozen=True)
class Machine:
    """CPU sets are lists such as "0-3". Unless stated there is no SMT, and each zone is a socket with one L3."""

    zones: Mapping[int, Zone]
    cores: Sequence[str] | None = None
    sockets: Mapping[int, str] | None = None
    caches: Mapping[int, str] | None = None

    def files(self) -> dict[str, str]:
        cpus = union(parse_list(zone.cpus) for zone in self.zones.values())
        by_zone = {id_: zone.cpus for id_, zone in self.zones.items()}
        files = {f"{CPU}/online": format_list(cpus)}
        files[f"{NODE}/online"] = files[f"{NODE}/possible"] = format_list(mask_of(self.zones))

        def add_set(as_list: str, as_map: str, members: str) -> None:
            mask = parse_list(members)
            words = (f"{mask >> shift & 0xFFFFFFFF:08x}" for shift in reversed(range(0, cpus.bit_length(), 32)))
            files[as_list], files[as_map] = members, ",".join(words)

        for id_, zone in self.zones.items():
            folder = f"{NODE}/node{id_}"
            add_set(f"{folder}/cpulist", f"{folder}/cpumap", zone.cpus)
            files[f"{folder}/meminfo"] = f"Node {id_} MemTotal: {zone.memory >> 10:>14} kB\nNode {id_} MemFree: 0 kB"
            files[f"{folder}/distance"] = " ".join(str(distance(id_, other)) for other in sorted(self.zones))
            for size, count in zone.hugepages.items():
                files[f"{folder}/hugepages/hugepages-{size >> 10}kB/nr_hugepages"] = str(count)
        for core in map(str, ids_of(cpus)) if self.cores is None else self.cores:
            for cpu in ids_of(parse_list(core)):
                files[f"{CPU}/cpu{cpu}/online"] = "1"
                siblings = f"{CPU}/cpu{cpu}/topology/thread_siblings"
                add_set(f"{siblings}_list", siblings, core)
        for id_, members in (by_zone if self.sockets is None else self.sockets).items():
            for cpu in ids_of(parse_list(members)):
                folder = f"{CPU}/cpu{cpu}/topology"
                files[f"{folder}/physical_package_id"] = str(id_)
                add_set(f"{folder}/core_siblings_list", f"{folder}/core_siblings", members)
        for id_, members in (by_zone if self.caches is None else self.caches).items():
            for cpu in ids_of(parse_list(members)):
                folder = f"{CPU}/cpu{cpu}/cache/index3"
                files[f"{folder}/level"], files[f"{folder}/id"] = "3", str(id_)
                add_set(f"{folder}/shared_cpu_list", f"{folder}/shared_cpu_map", members)
        return files

    def write(self, root: Path) -> Path:
        return write(root, self.files())


def distance(source: int, target: int) -> int:
    """Depends on the ids and on their order, so that a row read by position or transposed gives a wrong answer."""
    return 10 if source == target else 20 + (source + 2 * target) % 200


def write(root: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("latin-1") + b"\n")
    return root


def remove(root: Path, *patterns: str) -> None:
    for pattern in patterns:
        paths = list(root.glob(pattern))
        assert paths, f"nothing matches {pattern}"
        for path in paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
