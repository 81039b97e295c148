"""The demo's pods, and what becomes of them under one scheduler, as their status tells it."""

import enum
import time
from dataclasses import dataclass

from testbed.api import Api, Object
from testbed.demo.showcase import GPU, PATIENCE
from testbed.pods import container, pod
from testbed.waiting import wait_for

_GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"
_QUIET_SECONDS = 3  # longer than the first backoffs, after which a scheduler tries a waiting pod again


@dataclass(frozen=True)
class Workload:
    name: str
    count: int
    cpus: int
    gpus: int = 0
    gang: bool = False

    @property
    def pods(self) -> list[str]:
        return [f"{self.name}-{index}" for index in range(1, self.count + 1)]


# The first two kinds take one zone each, of eight. That leaves a pair of GPUs in only three zones, none of them on the
# node with the most free CPUs, and leaves no zone room for the last kind although several nodes have it.
GANG = Workload("train", count=3, cpus=4, gpus=2, gang=True)
BURST = (
    Workload("serve", count=5, cpus=9, gpus=1),
    Workload("etl", count=3, cpus=11),
    GANG,
    Workload("batch", count=2, cpus=8),
)


class State(enum.Enum):
    RUNNING = "running"
    WAITING = "waiting"
    REFUSED = "refused"


@dataclass(frozen=True)
class Fate:
    state: State
    node: str = ""
    reason: str = ""
    message: str = ""


def fate_of(found: Object) -> Fate | None:
    """None until a kubelet has judged the pod, or the scheduler has found no room for it."""
    status, node = found["status"], found["spec"].get("nodeName", "")
    if status["phase"] == "Running":
        return Fate(State.RUNNING, node)
    if status["phase"] == "Failed":
        return Fate(State.REFUSED, node, status.get("reason", "Failed"), status.get("message", ""))
    for condition in status.get("conditions", ()):
        if not node and condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            return Fate(State.WAITING, message=condition.get("message", ""))
    return None


def send(api: Api, scheduler: str) -> dict[str, Fate]:
    """Create the burst, and return each pod's fate once they have all stopped changing."""
    for workload in BURST:
        labels = {}
        if workload.gang:
            header = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
            group = {**header, "metadata": {"name": workload.name}, "spec": {"minMember": workload.count}}
            api.request("POST", _GROUPS, group)
            labels = {"scheduling.x-k8s.io/pod-group": workload.name}
        app = container(cpu=workload.cpus, memory="4Gi", extra={GPU: workload.gpus or None})
        for name in workload.pods:
            api.create_pod(pod(name, app, labels=labels, schedulerName=scheduler))
    return _settled(api)


def clear(api: Api) -> None:
    """Delete the burst, and wait until the kubelets have let go of it."""
    api.request("DELETE", "/api/v1/namespaces/default/pods")
    api.request("DELETE", _GROUPS)
    wait_for(lambda: not api.list_pods(), "the pods to go", PATIENCE, interval=0.2)


def _settled(api: Api) -> dict[str, Fate]:
    last: dict[str, Fate | None] = {}
    since = time.monotonic()

    def quiet() -> bool:
        nonlocal last, since
        fates = {each["metadata"]["name"]: fate_of(each) for each in api.list_pods()}
        if fates != last:
            last, since = fates, time.monotonic()
        return all(fates.values()) and time.monotonic() - since > _QUIET_SECONDS

    try:
        wait_for(quiet, "a verdict on every pod", PATIENCE, interval=0.2)
    except TimeoutError as error:
        raise TimeoutError(f"{error}; none came for {[name for name, fate in last.items() if not fate]}") from None
    return {name: fate for name, fate in last.items() if fate}
