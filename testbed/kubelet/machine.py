"""Synthetic hardware: writes the sys/ and proc/ files that describe a machine."""

import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

from numafit.bits import format_list, mask_of
from testbed.kubelet.pci import PciDevice


def write(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def cpu_list(cpus: Iterable[int]) -> str:
    """The kernel's list format, such as 0-3,8."""
    return format_list(mask_of(cpus))


def copy_capture(capture: Path, root: Path) -> None:
    """Copy a real machine's sys/ and proc/, adding what cAdvisor needs and captures often lack."""
    shutil.copytree(capture / "sys", root / "sys", symlinks=True)
    total = 0
    for node in (root / "sys/devices/system/node").glob("node[0-9]*"):
        total += int((node / "meminfo").read_text().partition("MemTotal:")[2].split()[0])
        mask = int((node / "cpumap").read_text().strip("\0\n").replace(",", ""), 16)
        for cpu in (f"cpu{n}" for n in range(mask.bit_length()) if mask >> n & 1):
            if not (node / cpu).is_symlink() and (node / "../../cpu" / cpu / "topology").exists():
                link(node / cpu, f"../../cpu/{cpu}")
    cpuinfo = (capture / "proc/cpuinfo").read_text()
    write(root / "proc/cpuinfo", cpuinfo if "cpu MHz" in cpuinfo else cpuinfo + "cpu MHz\t: 2000.000")
    meminfo = capture / "proc/meminfo"
    write(root / "proc/meminfo", meminfo.read_text() if meminfo.exists() else f"MemTotal: {total} kB\nSwapTotal: 0 kB")


@dataclass(frozen=True)
class Shape:
    """A machine. Sizes are per NUMA node, and `memory_gib` includes the hugepages.

    A tuple gives each NUMA node a size of its own, which may be 0. One without memory has no hugepages either.
    By default CPUs are numbered as on most x86 servers: first thread of every core, then the second.
    So NUMA node 0 has CPUs 0-7,16-23 and node 1 has 8-15,24-31.
    """

    numa_nodes: int = 2
    cores: int | tuple[int, ...] = 8
    threads: int = 2
    memory_gib: int | tuple[int, ...] = 32
    hugepages_2mi: int = 512
    hugepages_1gi: int = 4
    numa_per_socket: int = 1
    sockets_per_numa: int = 1
    l3_per_numa: int = 1
    missing_threads: int = 0  # one from each of the last cores, as on a processor with two kinds of core
    interleaved: bool = False  # cores are numbered across the NUMA nodes in turn
    adjacent_threads: bool = False  # a core's threads have consecutive numbers
    numa_stride: int = 1  # between the ids of NUMA nodes
    pci: tuple[PciDevice, ...] = ()

    @property
    def numa_ids(self) -> range:
        return range(0, self.numa_nodes * self.numa_stride, self.numa_stride)

    @cached_property
    def cores_by_numa(self) -> tuple[int, ...]:
        return self._by_numa(self.cores)

    @cached_property
    def memory_by_numa(self) -> tuple[int, ...]:
        return self._by_numa(self.memory_gib)

    @property
    def cpu_count(self) -> int:
        return len(self._places)

    def core_of(self, cpu: int) -> int:
        node, core = self._places[cpu]
        return sum(self.cores_by_numa[:node]) + core

    def numa_of(self, cpu: int) -> int:
        return self.numa_ids[self._places[cpu][0]]

    def socket_of(self, cpu: int) -> int:
        return self._part_of(cpu, self.sockets_per_numa) // self.numa_per_socket

    def l3_of(self, cpu: int) -> int:
        return self._part_of(cpu, max(self.l3_per_numa, self.sockets_per_numa))

    def _by_numa(self, size: int | tuple[int, ...]) -> tuple[int, ...]:
        sizes = (size,) * self.numa_nodes if isinstance(size, int) else size
        if len(sizes) != self.numa_nodes:
            raise ValueError(f"{sizes} is not one size for each of {self.numa_nodes} NUMA nodes")
        return sizes

    def _part_of(self, cpu: int, parts: int) -> int:
        """Its number among the parts of the machine, if each NUMA node that has CPUs is cut into so many."""
        node, core = self._places[cpu]
        return sum(map(bool, self.cores_by_numa[:node])) * parts + core * parts // self.cores_by_numa[node]

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        """For each CPU, the position of its NUMA node, and that of its core there."""
        cores = [(node, core) for node, count in enumerate(self.cores_by_numa) for core in range(count)]
        places = (cores * self.threads)[: len(cores) * self.threads - self.missing_threads]
        if self.interleaved:
            cores.sort(key=lambda place: place[::-1])
        threads = Counter(places)
        if self.adjacent_threads:
            return [place for place in cores for _ in range(threads[place])]
        return [place for thread in range(self.threads) for place in cores if thread < threads[place]]

    def write(self, root: Path) -> None:
        system = root / "sys/devices/system"
        for name in ("online", "possible", "present"):
            write(system / "cpu" / name, cpu_list(range(self.cpu_count)))
        for name in ("online", "possible"):
            write(system / "node" / name, cpu_list(self.numa_ids))
        memory = self.memory_by_numa
        for name, amounts in {"has_cpu": self.cores_by_numa, "has_memory": memory, "has_normal_memory": memory}.items():
            write(system / "node" / name, cpu_list(compress(self.numa_ids, amounts)))
        write(root / "proc/cpuinfo", "\n".join(self._write_cpu(root, cpu) for cpu in range(self.cpu_count)))
        for node in range(self.numa_nodes):
            self._write_node(root, node)
        self._write_hugepages(root / "sys/kernel/mm", sum(map(bool, memory)))
        for device in self.pci:
            device.plug(root / "sys")
        total = sum(memory) << 20
        sizes = {
            "MemTotal": total,
            "MemFree": total // 2,
            "MemAvailable": total // 2,
            "SwapTotal": 0,
            "SwapFree": 0,
            "Hugepagesize": 2048,
        }
        write(root / "proc/meminfo", "\n".join(f"{k}: {v:>12} kB" for k, v in sizes.items()))

    def _write_set(self, folder: Path, mask_name: str, list_name: str, cpus: list[int]) -> None:
        bits = mask_of(cpus)
        words = reversed(range(0, self.cpu_count, 32))
        write(folder / mask_name, ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in words))
        write(folder / list_name, cpu_list(cpus))

    def _write_cpu(self, root: Path, cpu: int) -> str:
        """Writes one CPU's sysfs folder and returns its /proc/cpuinfo stanza."""
        folder = root / f"sys/devices/system/cpu/cpu{cpu}"
        core, l3, socket = (
            [c for c in range(self.cpu_count) if of(c) == of(cpu)] for of in (self.core_of, self.l3_of, self.socket_of)
        )
        core_id = self.core_of(cpu) - min(map(self.core_of, socket))  # unique only within a socket
        write(folder / "online", 1)
        write(folder / "topology/core_id", core_id)
        write(folder / "topology/physical_package_id", self.socket_of(cpu))
        for name, cpus in {
            "thread_siblings": core,
            "core_cpus": core,
            "core_siblings": socket,
            "package_cpus": socket,
        }.items():
            self._write_set(folder / "topology", name, f"{name}_list", cpus)
        caches = [(1, "Data", "32K"), (1, "Instruction", "32K"), (2, "Unified", "1024K"), (3, "Unified", "32768K")]
        for index, (level, kind, size) in enumerate(caches):
            cache = folder / f"cache/index{index}"
            cache_id, sharers = (self.l3_of(cpu), l3) if level == 3 else (self.core_of(cpu), core)
            for name, value in {"id": cache_id, "level": level, "type": kind, "size": size}.items():
                write(cache / name, value)
            self._write_set(cache, "shared_cpu_map", "shared_cpu_list", sharers)
        numa = f"node{self.numa_of(cpu)}"
        link(folder / numa, f"../../node/{numa}")
        link(root / f"sys/devices/system/node/{numa}/cpu{cpu}", f"../../cpu/cpu{cpu}")
        link(root / f"sys/bus/cpu/devices/cpu{cpu}", f"../../../devices/system/cpu/cpu{cpu}")
        stanza = {
            "processor": cpu,
            "vendor_id": "GenuineIntel",
            "model name": "Synthetic CPU",
            "cpu MHz": "2000.000",
            "physical id": self.socket_of(cpu),
            "siblings": len(socket),
            "core id": core_id,
            "cpu cores": len(set(map(self.core_of, socket))),
        }
        return "".join(f"{k}\t: {v}\n" for k, v in stanza.items())

    def _write_node(self, root: Path, node: int) -> None:
        id_ = self.numa_ids[node]
        folder = root / f"sys/devices/system/node/node{id_}"
        self._write_set(folder, "cpumap", "cpulist", [c for c in range(self.cpu_count) if self.numa_of(c) == id_])
        socket = node // self.numa_per_socket
        distances = (
            10 if n == node else 12 if n // self.numa_per_socket == socket else 21 for n in range(self.numa_nodes)
        )
        write(folder / "distance", " ".join(map(str, distances)))
        total = self.memory_by_numa[node] << 20
        sizes = {"MemTotal": total, "MemFree": total // 2, "MemUsed": total // 2}
        write(folder / "meminfo", "\n".join(f"Node {id_} {k}: {v:>14} kB" for k, v in sizes.items()))
        self._write_hugepages(folder, bool(total))
        link(root / f"sys/bus/node/devices/node{id_}", f"../../../devices/system/node/node{id_}")

    def _write_hugepages(self, parent: Path, nodes: int) -> None:
        for kib, count in ((2048, self.hugepages_2mi * nodes), (1048576, self.hugepages_1gi * nodes)):
            for name, value in {"nr": count, "free": count, "surplus": 0}.items():
                write(parent / f"hugepages/hugepages-{kib}kB/{name}_hugepages", value)
