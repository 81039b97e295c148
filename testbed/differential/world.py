"""One random cluster in a real API server. It has no kubelets and no controllers, so it stays as it is written."""

from collections.abc import Iterator

from testbed.api import MERGE_PATCH, Api, Object
from testbed.claims import RESOURCE_API, claiming, exactly, resource_claim

from . import devices, pods, volumes
from .dice import (
    GPU,
    HOSTNAME,
    NAMESPACE_LABELS,
    NAMESPACES,
    NIC,
    NODE_LABELS,
    NODES,
    OLD_ZONE,
    POD_LABELS,
    REGION,
    REPLICA_SETS,
    ZONE,
    Dice,
    without_nulls,
)

CORE = "/api/v1"
_HOME = NAMESPACES[0]  # where the claims are, and most of the pods
_PIN = "testbed.invalid/pin"


def furnish(api: Api) -> None:
    """What all worlds share."""
    overhead = {"podFixed": {"cpu": "500m", "memory": "512Mi"}}
    runtime = {"metadata": {"name": pods.RUNTIME_CLASS}, "handler": "runc", "overhead": overhead}
    api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    for name in NAMESPACES:
        metadata = {"name": name, "labels": {"resource.kubernetes.io/admin-access": "true"}}
        api.request("POST", f"{CORE}/namespaces", {"metadata": metadata})
    for manifest in devices.classes():
        api.request("POST", f"{RESOURCE_API}/deviceclasses", manifest)


def path_of(pod: Object) -> str:
    return f"{CORE}/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


class World:
    def __init__(self, api: Api, dice: Dice) -> None:
        self._api, self._dice = api, dice
        self._collections: set[str] = set()
        self._pinned: list[str] = []
        self._serial = 0
        self._nodes = NODES[: dice.randint(6, len(NODES))]
        self._label_namespaces()
        for name in self._nodes:
            self._create(f"{CORE}/nodes", self._node(name))
        for path, manifest in volumes.providers(dice, self._nodes):
            self._create(path, manifest)
        self._owners = {name: self._replica_set(name) for name in REPLICA_SETS}
        for name in volumes.CLAIMS:
            self._add_claim(name)
        self._free = [self._add_volume(volumes.free_volume(dice, self._name("free"))) for _ in range(24)]
        self._placed = [self._place() for _ in range(dice.randint(10, 28))]

    def stir(self) -> None:
        """Changes that numafit must follow without starting afresh."""
        dice = self._dice
        self._label_namespaces()
        for name in dice.sample(self._nodes, 3):
            node = self._node(name)
            labels = dict.fromkeys([*NODE_LABELS, OLD_ZONE, REGION]) | node["metadata"]["labels"]
            self._patch(f"{CORE}/nodes/{name}", {"metadata": {"labels": labels}, "spec": node["spec"]})
        self._api.request("DELETE", f"{CORE}/nodes/{self._nodes.pop(dice.randrange(len(self._nodes)))}")
        dice.shuffle(self._placed)
        for pod in self._placed[:4]:
            labels = dict.fromkeys(POD_LABELS) | dice.labels(POD_LABELS, 0.8)
            self._patch(path_of(pod), {"metadata": {"labels": labels}})
        for pod in self._placed[4:8]:
            self._api.request("DELETE", path_of(pod), {"gracePeriodSeconds": dice.choice([0, 0, 3600])})
        for name in dice.sample(self._free, 4):
            self._api.request("DELETE", f"{CORE}/persistentvolumes/{name}")
        for _ in range(4):
            self._add_volume(volumes.free_volume(dice, self._name("free")))
            self._place()

    def probes(self, count: int) -> Iterator[Object]:
        """Pods to be judged, held behind a scheduling gate."""
        for _ in range(count):
            manifest = self._pod(None)
            manifest["spec"]["schedulingGates"] = [{"name": _PIN}]
            pod = self._create(path_of(manifest).rpartition("/")[0], manifest)
            for volume in manifest["spec"]["volumes"]:
                if "ephemeral" in volume and self._dice.chance(0.95):
                    owner = _reference("v1", "Pod", pod) if self._dice.chance(0.9) else None
                    self._add_claim(f"{pod['metadata']['name']}-{volume['name']}", owner)
            yield pod

    def claiming_probes(self, count: int) -> Iterator[Object]:
        """Adds DRA devices, of which some are allocated, and then pods with claims. Most have no other constraint."""
        dice, collection = self._dice, f"{RESOURCE_API}/namespaces/{_HOME}/resourceclaims"
        allocated = []
        for manifest in devices.slices(dice, self._nodes):
            published = self._create(f"{RESOURCE_API}/resourceslices", manifest)
            if dice.chance(0.4):
                allocated.append(name := self._name("allocated"))
                self._create(collection, resource_claim(name, exactly(adminAccess=True), namespace=_HOME))
                self._patch(
                    f"{collection}/{name}/status", {"status": without_nulls(devices.allocation(dice, published))}
                )
        for _ in range(count):
            names = [self._name("claim") for _ in range(dice.choice([1, 1, 1, 2]))]
            for name in names:  # kube-scheduler would never answer for a pod whose claim is missing
                self._create(collection, devices.claim(dice, name, _HOME, is_alone=len(names) == 1))
            names += dice.sample(allocated, min(len(allocated), dice.chance(0.12)))
            manifest = pods.pod(dice, self._name("pod"), None, [], _HOME)
            if dice.chance(0.8):
                manifest["spec"] = {"containers": [{"name": "app", "image": "none"}]}
            manifest["spec"]["schedulingGates"] = [{"name": _PIN}]
            yield self._create(path_of(manifest).rpartition("/")[0], claiming(without_nulls(manifest), *names))

    def clear(self) -> None:
        for path in self._pinned:
            self._patch(path, {"metadata": {"finalizers": None}})
        for collection in sorted(self._collections):
            self._api.request("DELETE", collection, {"gracePeriodSeconds": 0})

    def _node(self, name: str) -> Object:
        dice = self._dice
        labels = dice.labels(NODE_LABELS, 0.88) | {HOSTNAME: name if dice.chance(0.95) else self._nodes[0]}
        labels |= dice.labels({OLD_ZONE: NODE_LABELS[ZONE], REGION: ["east", "west"]}, 0.25)
        taints = {(each["key"], each["effect"]): each for each in dice.several(0.35, lambda: pods.taint(dice))}
        amounts = {
            "cpu": dice.choice(["4", "7500m", "16"]),
            "memory": dice.choice(["8Gi", "12G", "32Gi"]),
            "pods": dice.choice(["3", "110", "110", "110"]),
            "ephemeral-storage": dice.rarely(0.9, "10Gi", "100Gi"),
            "hugepages-2Mi": dice.rarely(0.6, "1Gi"),
            GPU: dice.rarely(0.6, "1", "4"),
            NIC: dice.rarely(0.5, "2"),
        }
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": {"unschedulable": dice.chance(0.08), "taints": list(taints.values())},
            "status": {"capacity": amounts, "allocatable": amounts},
        }

    def _pod(self, node: str | None) -> Object:
        dice = self._dice
        namespace = _HOME if dice.chance(0.75) else dice.choice(NAMESPACES)
        mounted = volumes.of_pod(dice, with_ephemeral=not node) if namespace == _HOME else []
        manifest = pods.pod(dice, self._name("pod"), node, mounted, namespace)
        if namespace == _HOME and (owner := dice.rarely(0.4, *REPLICA_SETS)):
            manifest["metadata"]["labels"]["set"] = owner
            manifest["metadata"]["ownerReferences"] = [self._owners[owner]]
        return manifest

    def _place(self) -> Object:
        dice = self._dice
        manifest = self._pod(dice.choice(NODES))  # now and then on a node that does not exist
        pod = self._create(path_of(manifest).rpartition("/")[0], manifest)
        if dice.chance(0.06):
            self._patch(f"{path_of(pod)}/status", {"status": {"phase": "Succeeded"}})
        elif dice.chance(0.25):
            self._patch(f"{path_of(pod)}/status", {"status": without_nulls(pods.resize_status(dice, manifest))})
        return pod

    def _replica_set(self, name: str) -> Object:
        labels = {"set": name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "none"}]}}
        manifest = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
        created = self._create(f"/apis/apps/v1/namespaces/{_HOME}/replicasets", manifest)
        return _reference("apps/v1", "ReplicaSet", created)

    def _add_claim(self, name: str, owner: Object | None = None) -> None:
        dice, collection = self._dice, f"{CORE}/namespaces/{_HOME}/persistentvolumeclaims"
        volume = dice.maybe(0.5, lambda: self._name("bound"))
        manifest = volumes.claim(dice, name, volume)
        manifest["metadata"]["ownerReferences"] = [owner] if owner else None
        self._create(collection, manifest)
        if volume and dice.chance(0.97):
            self._add_volume(volumes.bound_volume(dice, volume, _HOME, name))
        elif not volume and dice.chance(0.15):
            reserved = volumes.free_volume(dice, self._name("reserved"))
            reserved["spec"]["claimRef"] = {"namespace": _HOME, "name": name, "uid": dice.rarely(0.2, "another")}
            self._add_volume(reserved)
        if dice.chance(0.02):
            self._patch(f"{collection}/{name}/status", {"status": {"phase": "Lost"}})
        elif dice.chance(0.02):
            self._terminate(f"{collection}/{name}")

    def _add_volume(self, manifest: Object) -> str:
        dice, name = self._dice, str(manifest["metadata"]["name"])
        path = f"{CORE}/persistentvolumes/{name}"
        self._create(f"{CORE}/persistentvolumes", manifest)
        if name.startswith("free") and dice.chance(0.93):
            self._patch(f"{path}/status", {"status": {"phase": "Available"}})
        if dice.chance(0.04):
            self._terminate(path)
        if (csi := manifest["spec"]["csi"]) and dice.chance(0.15):
            spec = {"attacher": csi["driver"], "nodeName": dice.choice(NODES), "source": {"persistentVolumeName": name}}
            self._create(f"{volumes.STORAGE}/volumeattachments", {"metadata": {"name": name}, "spec": spec})
        return name

    def _label_namespaces(self) -> None:
        for name in NAMESPACES:
            labels = dict.fromkeys(NAMESPACE_LABELS) | self._dice.labels(NAMESPACE_LABELS, 0.7)
            self._patch(f"{CORE}/namespaces/{name}", {"metadata": {"labels": labels}})

    def _terminate(self, path: str) -> None:
        self._patch(path, {"metadata": {"finalizers": [_PIN]}})
        self._api.request("DELETE", path)
        self._pinned.append(path)

    def _name(self, kind: str) -> str:
        self._serial += 1
        return f"{kind}{self._serial}"

    def _create(self, collection: str, manifest: Object) -> Object:
        self._collections.add(collection)
        created: Object = self._api.request("POST", collection, without_nulls(manifest))
        return created

    def _patch(self, path: str, patch: Object) -> None:
        self._api.request("PATCH", path, patch, MERGE_PATCH)


def _reference(version: str, kind: str, owner: Object) -> Object:
    metadata = owner["metadata"]
    return {"apiVersion": version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": True}
