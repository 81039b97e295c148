"""What a kubelet's own state files say. It shares no code with the agent, which is under test."""

import json
from collections.abc import Container
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from numafit.bits import ids_of, mask_of, parse_list, union
from testbed import Node

from .setups import Setup


@dataclass(frozen=True)
class Allocated:
    cpus: int
    zones: set[int]


def allocated(node: Node, setup: Setup, uid: str) -> Allocated:
    cpus = union(map(parse_list, _entries(node.root_dir / "cpu_manager_state", uid)))
    zones = {setup.shape.numa_of(cpu) for cpu in ids_of(cpus)}
    for blocks in _entries(node.root_dir / "memory_manager_state", uid):
        zones.update(zone for block in blocks for zone in block["numaAffinity"])
    devices = json.loads((node.root_dir / "device-plugins/kubelet_internal_checkpoint").read_text())
    for entry in devices["Data"]["PodDeviceEntries"] or ():
        if entry["PodUID"] == uid:
            zones.update(int(zone) for zone in entry["DeviceIDs"] if int(zone) >= 0)
    return Allocated(cpus, zones)


def memory_groups(node: Node) -> list[int]:
    """For each zone, the mask of those with which it shares out its memory."""
    table = json.loads((node.root_dir / "memory_manager_state").read_text())["machineState"]
    ids = sorted(map(int, table))
    return [mask_of(map(ids.index, table[str(id_)]["cells"])) for id_ in ids]


def available_memory(node: Node, active: Container[str], resource: str) -> tuple[int, ...]:
    """For each zone, as it will be once the other pods' blocks have been credited to their lowest zones first."""
    state = json.loads((node.root_dir / "memory_manager_state").read_text())
    table = {int(id_): zone["memoryMap"][resource] for id_, zone in state["machineState"].items()}
    gone = (blocks for uid, pod in state.get("entries", {}).items() if uid not in active for blocks in pod.values())
    for block in sorted(chain.from_iterable(gone), key=lambda block: mask_of(block["numaAffinity"])):
        left = block["size"] if block["type"] == resource else 0
        for zone in (table[id_] for id_ in sorted(block["numaAffinity"])):
            credit = min(left, zone["allocatable"] - zone["free"])
            zone["free"], left = zone["free"] + credit, left - credit
    return tuple(table[id_]["free"] for id_ in sorted(table))


def available_cpus(node: Node, active: Container[str]) -> int:
    """The shared pool, reserved CPUs included, as it will be once the other pods' entries are cleared away."""
    state = json.loads((node.root_dir / "cpu_manager_state").read_text())
    gone = (cpus for uid, held in state.get("entries", {}).items() if uid not in active for cpus in held.values())
    return union(map(parse_list, (state["defaultCpuSet"], *gone)))


def _entries(path: Path, uid: str) -> list[Any]:
    """One for each of the pod's containers."""
    return list((json.loads(path.read_text()).get("entries") or {}).get(uid, {}).values())
