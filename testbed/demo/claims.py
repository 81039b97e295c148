"""The demo's second act: pods that get their GPUs through DRA claims, of which the kubelet knows nothing."""

from dataclasses import dataclass

from testbed.claim_churn import cpus_by_pod, devices_by_pod, fate, gpu_pod, zone_of
from testbed.cluster import Cluster
from testbed.demo.showcase import PATIENCE
from testbed.waiting import wait_for

CPUS, GPUS, COUNT = 10, 1, 8  # each zone has CPUs for one of them


@dataclass(frozen=True)
class Placed:
    node: str
    cpu_zones: frozenset[int]
    gpu_zones: frozenset[int]

    @property
    def is_aligned(self) -> bool:
        return self.cpu_zones == self.gpu_zones


def send(cluster: Cluster, scheduler: str) -> dict[str, Placed | None]:
    """Where each pod's CPUs and GPUs came to lie, or None if it did not run. The pods are then deleted."""
    api, names = cluster.api, [f"infer-{index}" for index in range(1, COUNT + 1)]
    for name in names:
        api.create_pod(gpu_pod(name, CPUS, GPUS, scheduler))
    running = [name for name in names if fate(api, name) == "Running"]
    devices, cpus = devices_by_pod(api), cpus_by_pod(cluster)
    placed = {
        name: Placed(cpus[name][0], frozenset(cpus[name][1]), frozenset(map(zone_of, devices[name])))
        for name in running
    }
    api.request("DELETE", "/api/v1/namespaces/default/pods")
    wait_for(lambda: not (api.list_pods() or devices_by_pod(api)), "the pods and their claims to go", PATIENCE)
    return {name: placed.get(name) for name in names}
