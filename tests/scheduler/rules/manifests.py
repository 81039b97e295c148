"""Builds the objects that the rules read."""

from testbed import pod
from tests.scheduler.rig import decoded

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
DRIVER = "disk.example.com"


def plain(name, app=None, group=None, cpu="100m", labels=None, **spec):
    """A pod that takes nothing from a zone."""
    labels = {"app": app, "scheduling.x-k8s.io/pod-group": group, **(labels or {})}
    container = {"name": "app", "image": "testbed.invalid/none:1", "resources": {"requests": {"cpu": cpu}}}
    container["ports"] = spec.pop("ports", [])
    return pod(name, container, labels={k: v for k, v in labels.items() if v}, schedulerName="numafit", **spec)


def term(app, key=HOST, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(app, key=ZONE, **fields):
    return [term(app, key, maxSkew=1, whenUnsatisfiable="DoNotSchedule") | fields]


def mounts(*claims):
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": claim}} for n, claim in enumerate(claims)]


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    header = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    return header | {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}


def claim(name, size="1Gi", kind="local", mode="ReadWriteOnce", bound_to=None, **spec):
    annotations = {"pv.kubernetes.io/bind-completed": "yes"} if bound_to else {}
    metadata = {"name": name, "namespace": "default", "annotations": annotations}
    spec |= {"storageClassName": kind, "accessModes": [mode], "resources": {"requests": {"storage": size}}}
    spec["volumeName"] = bound_to
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def volume(name, node=None, size="1Gi", kind="local", labels=None, **spec):
    on_node = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    spec |= {"storageClassName": kind, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_node]}} if node else None
    header = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name, "labels": labels}}
    return header | {"spec": spec, "status": {"phase": "Available"}}


def put(rig, *manifests):
    """Gives each object to the feed of its kind."""
    for manifest in manifests:
        feed = _feed(rig, manifest["kind"])
        feed.put(decoded(manifest, feed.kind))


def drop(rig, kind, key):
    _feed(rig, kind).drop(key)


def add_nodes(rig, **zones):
    for name, zone in zones.items():
        rig.add_node(name, labels={ZONE: zone} if zone else {})


def _feed(rig, kind):
    return next(feed for feed in rig.cluster.feeds() if feed.kind.__name__ == kind)
