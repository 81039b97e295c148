"""The nodes of each case, and the sizes from which its pods are drawn."""

import csv
import random
from collections.abc import Sequence
from functools import cache
from math import ceil
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from numafit.admission import Admitted, admit
from numafit.demand import demand_of
from numafit.kube.objects import Container, PodSpec, Resources
from numafit.policy import TopologyPolicy
from numafit.resources import CPU, MEMORY
from numafit.zones import Machine, NodeState
from testbed.paper import GPU, POLICY, machine

_RESTRICTED = replace(POLICY, topology=TopologyPolicy.RESTRICTED)

EIGHT_GPUS = machine((48, 48), (4, 4), 192, _RESTRICTED)
_FOUR_GPUS = machine((32, 32), (2, 2), 128, _RESTRICTED)
_TWO_GPUS = machine((52, 52), (1, 1), 256, _RESTRICTED)
_LARGE = machine((64, 64), (4, 4), 384, _RESTRICTED)
_NO_GPUS = machine((48, 48), (), 192, _RESTRICTED)
_TELCO = machine((30, 32), (), 96)


class Size(Struct, frozen=True):
    cpus: int
    mib: int
    gpus: int = 0

    @property
    def limits(self) -> dict[str, int]:
        return {CPU: self.cpus, MEMORY: self.mib << 20} | ({GPU: self.gpus} if self.gpus else {})


class Mix(Struct, frozen=True):
    title: str
    machines: Sequence[Machine]  # the nodes take these in turn
    sizes: Sequence[Size]  # each is drawn as often as it is listed

    @property
    def resource(self) -> str:
        """The one whose use is measured."""
        return GPU if any(each.devices for each in self.machines) else CPU


def generated() -> list[Mix]:
    draw = random.Random(0)
    gpu_pods = [_gpu_pod(draw) for _ in range(2000)]
    cpu_pods = [Size(cpus := draw.choice((2, 4, 8, 12, 16, 32)), cpus * draw.randint(1, 5) << 10) for _ in range(500)]
    telco = [
        Size(cpus := draw.choice((2, 2, 4, 4, 6, 8, 12, 20, 28)), cpus * draw.randint(1, 3) << 10) for _ in range(500)
    ]
    return [*_with_gpus("generated", gpu_pods + cpu_pods), _mix("generated: CPUs alone", [_TELCO], telco)]


def from_trace(path: Path) -> list[Mix]:
    """Reads a pod list of Alibaba's openb trace. CPUs are rounded up, and a share of a GPU counts as one."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"])) for row in csv.DictReader(file)]
    sizes = [Size(ceil(milli / 1000), mib, gpus) for milli, mib, gpus in rows if milli > 0 and mib > 0]
    cpus_alone = _mix(f"{path.stem}: CPUs alone", [_NO_GPUS], [size for size in sizes if not size.gpus])
    return [mix for mix in (*_with_gpus(path.stem, sizes), cpus_alone) if mix.sizes]


def _with_gpus(name: str, sizes: Sequence[Size]) -> list[Mix]:
    gpu_pods = [size for size in sizes if size.gpus]
    return [
        _mix(f"{name}: GPU pods", [EIGHT_GPUS], gpu_pods),
        _mix(f"{name}: with CPU-only pods", [EIGHT_GPUS], sizes),
        _mix(f"{name}: with CPU-only pods and nodes", [*[EIGHT_GPUS] * 4, _NO_GPUS], sizes),
        _mix(f"{name}: nodes of four sizes", [EIGHT_GPUS, _TWO_GPUS, EIGHT_GPUS, _FOUR_GPUS, _LARGE], gpu_pods),
    ]


def _gpu_pod(draw: random.Random) -> Size:
    """A pod of one GPU asks for a quarter to one and a half times its share of the CPUs; a larger one for less."""
    gpus = draw.choices((1, 2, 4, 8), (75, 10, 8, 7))[0]
    cpus = gpus * (draw.randint(3, 18) if gpus == 1 else draw.randint(7, 11))
    return Size(cpus, cpus * draw.randint(2048, 4096), gpus)


def _mix(title: str, machines: Sequence[Machine], sizes: Sequence[Size]) -> Mix:
    """Without the sizes that no idle node admits."""
    return Mix(title, machines, [size for size in sizes if any(_admits(each, size) for each in machines)])


@cache
def _admits(hardware: Machine, size: Size) -> bool:
    demand = demand_of(PodSpec((Container("app", Resources(limits=dict(size.limits))),)))
    has_gpus = not size.gpus or bool(hardware.devices)
    return has_gpus and isinstance(admit(NodeState.idle(hardware), demand), Admitted)
