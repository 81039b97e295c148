"""Pods with DRA claims come and go on real kubelets: `make claims`. It exits with 1 at any fault.

The kubelets say in which zone each pod's CPUs lie, and the claims which devices it has.
"""

import argparse
import contextlib
import random
import sys
from collections import Counter
from collections.abc import Iterator

from numafit.nrt import NRT_PATH
from testbed import Cluster, DraDriver, Shape, container, pod, wait_for
from testbed.api import Api, Object
from testbed.claims import RESOURCE_API, ZONE_ATTRIBUTE, claim_template, claiming, device_class, exactly, gpus
from testbed.programs import start_agent, start_scheduler

SHAPE = Shape()
DEVICES = gpus(4, 4)
FAULTS = ("refused", "given twice", "misaligned though required", "misaligned though there was an aligned place")

_DEFAULT = f"{RESOURCE_API}/namespaces/default"
_MOST_GPUS = 3


@contextlib.contextmanager
def offering_devices(cluster: Cluster) -> Iterator[None]:
    """Runs a driver with four GPUs in each zone on every node. The template gpus-N asks for N of them."""
    with contextlib.ExitStack() as drivers:
        for node in cluster.nodes.values():
            drivers.enter_context(DraDriver(cluster.api, node, DEVICES))
        cluster.api.request("POST", f"{RESOURCE_API}/deviceclasses", device_class())
        for count in range(1, 1 + _MOST_GPUS):
            template = claim_template(f"gpus-{count}", exactly(count))
            cluster.api.request("POST", f"{_DEFAULT}/resourceclaimtemplates", template)
        yield


def gpu_pod(name: str, cpus: int, count: int, scheduler: str = "numafit", is_required: bool = False) -> Object:
    annotations = {"numafit/device-alignment": "required"} if is_required else {}
    manifest = pod(name, container(cpu=cpus, memory="1Gi"), annotations=annotations, schedulerName=scheduler)
    return claiming(manifest, template=f"gpus-{count}")


def devices_by_pod(api: Api) -> dict[str, list[tuple[str, str]]]:
    """The node and the name of each."""
    claims = (claim for claim in api.get(f"{_DEFAULT}/resourceclaims")["items"] if "allocation" in claim["status"])
    return {
        claim["metadata"]["ownerReferences"][0]["name"]: [
            (result["pool"], result["device"]) for result in claim["status"]["allocation"]["devices"]["results"]
        ]
        for claim in claims
    }


def cpus_by_pod(cluster: Cluster) -> dict[str, tuple[str, list[int]]]:
    """The node, and the zone of each of the pod's CPUs."""
    held = ((name, each) for name, node in cluster.nodes.items() for each in node.list_pods())
    return {p.name: (name, [SHAPE.numa_of(cpu) for c in p.containers for cpu in c.cpu_ids]) for name, p in held}


def zone_of(device: tuple[str, str]) -> int:
    return int(DEVICES[device[1]][ZONE_ATTRIBUTE]["int"])


def fate(api: Api, name: str) -> str:
    """Running, Failed or Unschedulable."""

    def decided() -> str | None:
        status = api.get_pod(name)["status"]
        reasons = {condition.get("reason") for condition in status.get("conditions", ())}
        return next(iter({status["phase"], *reasons} & {"Running", "Failed", "Unschedulable"}), None)

    return wait_for(decided, f"the fate of {name}", 120)


def churn(cluster: Cluster, seed: int, pods: int) -> Counter[str]:
    """Pods that require alignment arrive in bursts, while others leave. The rest arrive alone, at a quiet moment."""
    api, draw, tally, running = cluster.api, random.Random(seed), Counter[str](), list[str]()

    def sized() -> tuple[str, int, int]:
        tally["pods"] += 1
        return f"p{tally['pods']}", draw.randint(1, 8), draw.choice((1, 1, 1, 2, 2, _MOST_GPUS))

    while tally["pods"] < pods:
        for name in draw.sample(running, max(0, len(running) - draw.randint(2, 4) * len(cluster.nodes))):
            running.remove(name)
            api.delete_pod(name)
        burst = [sized() for _ in range(draw.randint(2, 5))]
        for size in burst:
            api.create_pod(gpu_pod(*size, is_required=True))
        running += _judge(cluster, [name for name, _, _ in burst], "misaligned though required", tally)
        for size in (sized(), sized()):
            _wait_quiet(cluster, running)
            fault = FAULTS[3] if _has_aligned_place(cluster, *size[1:]) else "misaligned for want of an aligned place"
            api.create_pod(gpu_pod(*size))
            running += _judge(cluster, [size[0]], fault, tally)
    return tally


def _judge(cluster: Cluster, names: list[str], if_misaligned: str, tally: Counter[str]) -> list[str]:
    """Returns those that run, and deletes the others."""
    fates = {name: fate(cluster.api, name) for name in names}
    devices, cpus = devices_by_pod(cluster.api), cpus_by_pod(cluster)
    tally["given twice"] += sum(n > 1 for n in Counter(each for held in devices.values() for each in held).values())
    for name, found in fates.items():
        if found == "Running":
            tally["aligned" if set(map(zone_of, devices[name])) == set(cpus[name][1]) else if_misaligned] += 1
        else:
            tally["refused" if found == "Failed" else "without room"] += 1
            cluster.api.delete_pod(name)
    return [name for name, found in fates.items() if found == "Running"]


def _wait_quiet(cluster: Cluster, running: list[str]) -> None:
    def is_quiet() -> bool:
        pods, reports = cluster.api.list_pods(), str(cluster.api.get(NRT_PATH))
        is_reported = all(each["metadata"]["uid"] in reports for each in pods)
        return {each["metadata"]["name"] for each in pods} == devices_by_pod(cluster.api).keys() == {
            *running
        } and is_reported

    wait_for(is_quiet, "the pods and claims that were deleted to go", 120)


def _has_aligned_place(cluster: Cluster, cpus: int, count: int) -> bool:
    """By the kubelets' own books, and their rule of the lowest zone. Memory never runs short here."""
    pinned = Counter((node, zone) for node, zones in cpus_by_pod(cluster).values() for zone in zones)
    taken = Counter((each[0], zone_of(each)) for held in devices_by_pod(cluster.api).values() for each in held)
    for name, node in cluster.nodes.items():
        allocatable = Counter(map(SHAPE.numa_of, node.allocatable().cpu_ids))
        zone = next((zone for zone in sorted(allocatable) if allocatable[zone] - pinned[name, zone] >= cpus), None)
        if zone is not None and len(DEVICES) // SHAPE.numa_nodes - taken[name, zone] >= count:
            return True
    return False


@contextlib.contextmanager
def started(nodes: int) -> Iterator[Cluster]:
    with Cluster(controller_manager=True) as cluster:
        cluster.install_crds()
        added = [cluster.add_node(f"n{index}", SHAPE, wait=False) for index in range(nodes)]
        cluster.wait_ready(180)
        for program in [*(start_agent(cluster, node) for node in added), start_scheduler(cluster)]:
            program.wait_ready()
        wait_for(
            lambda: not any(n["spec"].get("taints") for n in cluster.api.get("/api/v1/nodes")["items"]), "no taints"
        )
        with offering_devices(cluster):
            yield cluster


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.claim_churn", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pods", type=int, default=450)
    options = parser.parse_args()
    with started(nodes=3) as cluster:
        tally = churn(cluster, options.seed, options.pods)
    for what in dict.fromkeys([*tally, *FAULTS]):
        print(f"{tally[what]:5} {what}")
    return any(tally[fault] for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
