"""The pods that a manifest stands for, as its controller would make them."""

import uuid
from typing import Annotated

from msgspec import Meta, Struct

from numafit.kube.objects import Fields, Metadata
from numafit_kubectl.saved.files import Saved
from numafit_kubectl.simulate.defaults import Json

# The kind of the pods' controller, by the group and kind of the manifest.
CONTROLLERS = {
    ("", "Pod"): "",
    ("", "ReplicationController"): "ReplicationController",
    ("apps", "Deployment"): "ReplicaSet",
    ("apps", "ReplicaSet"): "ReplicaSet",
    ("apps", "StatefulSet"): "StatefulSet",
    ("apps", "DaemonSet"): "DaemonSet",
    ("batch", "Job"): "Job",
    ("batch", "CronJob"): "Job",
}
_DAEMON_TOLERATIONS = (
    *((f"{name}-pressure", "NoSchedule") for name in ("disk", "memory", "pid")),
    ("unschedulable", "NoSchedule"),
)

_Count = Annotated[int, Meta(ge=0)]


class _Template(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: Json = {}


class _JobTemplate(Fields, frozen=True):
    spec: "_Spec"


class _Spec(Fields, frozen=True):
    template: _Template | None = None
    job_template: _JobTemplate | None = None
    replicas: _Count = 1
    parallelism: _Count = 1
    completions: _Count | None = None
    volume_claim_templates: tuple[_Template, ...] = ()


class _Manifest(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Spec = _Spec()


class Workload(Struct):
    source: Saved
    count: int
    metadata: Json  # of each pod, but for its name
    spec: Json
    claims: dict[str, Json]  # the spec of the claim that each pod gets, by the name of its volume

    @property
    def kind(self) -> str:
        return self.source.kind


def read_workload(saved: Saved, namespace: str) -> Workload:
    if not saved.name:
        raise saved.fault("it has no name")
    if saved.kind == "Pod":
        template = saved.decode(_Template)
        own, spec, count = template.metadata, _Spec(template), 1
        if own.uid:  # it was saved from a cluster, where a scheduler had set this
            template.spec.pop("nodeName", None)
    else:
        manifest = saved.decode(_Manifest)
        own, spec = manifest.metadata, manifest.spec.job_template.spec if manifest.spec.job_template else manifest.spec
        at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        count = at_once if saved.group == "batch" else spec.replicas
    if spec.template is None:
        raise saved.fault("it has no pod template")
    given = spec.template.metadata
    metadata: Json = {"namespace": own.namespace or namespace, "labels": given.labels, "annotations": given.annotations}
    claims = {claim.metadata.name: claim.spec for claim in spec.volume_claim_templates}
    workload = Workload(saved, count, metadata, dict(spec.template.spec), claims)
    if controller := CONTROLLERS[saved.group, saved.kind]:
        _adopt(workload, controller)
    return workload


def _adopt(workload: Workload, controller: str) -> None:
    name, uid = workload.source.name, str(uuid.uuid4())
    owner = {"apiVersion": "", "kind": controller, "name": name, "uid": uid, "controller": True}
    labels = {
        "ReplicaSet": {"pod-template-hash": uid[:8]},
        "StatefulSet": {"controller-revision-hash": uid[:8]},
        "DaemonSet": {"controller-revision-hash": uid[:8], "pod-template-generation": "1"},
        "Job": {"job-name": name, "batch.kubernetes.io/job-name": name, "batch.kubernetes.io/controller-uid": uid},
    }.get(controller, {})
    workload.metadata |= {"ownerReferences": [owner], "labels": labels | workload.metadata["labels"]}


def tolerate_as_daemon(spec: Json) -> None:
    for name, effect in _DAEMON_TOLERATIONS:
        spec["tolerations"].append({"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect})
