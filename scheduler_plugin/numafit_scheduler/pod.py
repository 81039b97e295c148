"""What the scheduler keeps of a pod, and the annotation that it leaves on one."""

import sys

import msgspec
from msgspec import Struct

from numafit.demand import Demand, demand_of
from numafit.kube.objects import Pod, PodSpec

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
PLACEMENT_ANNOTATION = "numafit/placement"
SCHEDULED = "PodScheduled"

_KEPT_ANNOTATIONS = ("numafit/",)  # the rest can be large, and no rule reads them
_NO_ANNOTATIONS: dict[str, str] = {}


class Prediction(Struct, frozen=True, omit_defaults=True, gc=False):
    """The value of the placement annotation. A reader ignores keys that it does not know."""

    v: int
    seq: int  # the order of numafit's binds on that node
    zones: tuple[int, ...]  # the kernel's ids
    group: str = ""  # the UID of the PodGroup with which it was placed

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


_PREDICTION = msgspec.json.Decoder(Prediction)


class PodInfo:
    """One object for the pod's whole life, so that it can be a key. Only the cluster state changes it."""

    __slots__ = (
        "__weakref__",
        "admitted",
        "annotations",
        "assumed",
        "condition",
        "created",
        "demand",
        "failed_on",
        "generation",
        "in_turn",
        "kubelet_uid",
        "labels",
        "name",
        "namespace",
        "node",
        "phase",
        "placement",
        "problem",
        "reason",
        "spec",
        "terminating",
        "uid",
        "version",
    )

    def __init__(self, pod: Pod) -> None:
        metadata = pod.metadata
        self.namespace, self.name, self.created = (
            sys.intern(metadata.namespace),
            metadata.name,
            metadata.creation_timestamp,
        )
        self.uid, self.kubelet_uid = metadata.uid, pod.kubelet_uid
        self.node = ""  # where it is charged
        self.assumed = False  # charged by us, and not yet seen bound
        self.in_turn = False  # assumed, and waiting for the pods before it to be counted
        self.placement: Prediction | None = None
        self.failed_on: tuple[str, ...] = ()  # nodes to which a bind has failed
        self.update(pod)

    def update(self, pod: Pod) -> None:
        metadata, status = pod.metadata, pod.status
        self.version, self.generation, self.labels = metadata.resource_version, metadata.generation, metadata.labels
        self.annotations = _annotations(pod)
        self.spec = pod.spec
        self.demand, self.problem = _demand(pod.spec)
        self.terminating = metadata.deletion_timestamp is not None
        self.phase, self.reason, self.admitted = sys.intern(status.phase), status.reason, pod.admitted
        self.condition = (
            None if pod.spec.node_name else next((c for c in status.conditions if c.type == SCHEDULED), None)
        )
        if pod.spec.node_name:
            self.placement = _prediction(metadata.annotations.get(PLACEMENT_ANNOTATION, ""))

    def differs_from(self, pod: Pod) -> bool:
        """Whether an update changes what this pod means to its neighbours."""
        return (pod.metadata.labels, _annotations(pod)) != (self.labels, self.annotations) or (
            _demand(pod.spec)[0] != self.demand
        )

    def __repr__(self) -> str:
        return f"PodInfo({self.key})"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def group(self) -> str:
        """The key of its PodGroup, if any."""
        name = self.labels.get(GROUP_LABEL)
        return f"{self.namespace}/{name}" if name else ""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def refused(self) -> bool:
        return self.phase == "Failed" and bool(self.reason) and not self.admitted

    @property
    def unplaced(self) -> bool:
        return not (self.node or self.terminating or self.finished)

    @property
    def pending(self) -> bool:
        """Whether its scheduler may place it now."""
        return self.unplaced and not self.spec.scheduling_gates


def _annotations(pod: Pod) -> dict[str, str]:
    kept = pod.metadata.annotations.items()
    return {k: v for k, v in kept if k.startswith(_KEPT_ANNOTATIONS) and k != PLACEMENT_ANNOTATION} or _NO_ANNOTATIONS


def _demand(spec: PodSpec) -> tuple[Demand, str]:
    try:
        return demand_of(spec), ""
    except ValueError as error:
        return demand_of(PodSpec()), str(error)


def _prediction(text: str) -> Prediction | None:
    try:
        return _PREDICTION.decode(text) if text else None
    except msgspec.DecodeError:  # anyone who may edit the pod can write it
        return None
