"""Random storage: classes, drivers, volumes, claims, and the volumes of a pod."""

from collections.abc import Iterator

from testbed.api import Object

from .dice import HOSTNAME, NODE_LABELS, NODES, OLD_ZONE, REGION, ZONE, Dice

STORAGE = "/apis/storage.k8s.io/v1"
DRIVERS = ["disk.example.com", "pool.example.com", "ebs.csi.aws.com"]
CLAIMS = [f"claim{number}" for number in range(20)]
_MIGRATED = "kubernetes.io/aws-ebs,kubernetes.io/gce-pd"
_PROVISIONERS = {
    "local": "kubernetes.io/no-provisioner",
    "disk": DRIVERS[0],
    "pool": DRIVERS[1],
    "old": "kubernetes.io/aws-ebs",
    "now": DRIVERS[0],
}
_VOLUME_LABELS = {"speed": ["fast", "slow"]}


def providers(dice: Dice, nodes: list[str]) -> Iterator[tuple[str, Object]]:
    """Each with the path of its collection."""
    for name, provisioner in _PROVISIONERS.items():
        zones = dice.several(0.4, lambda: {"key": ZONE, "values": dice.some(NODE_LABELS[ZONE])})
        yield (
            f"{STORAGE}/storageclasses",
            {
                "metadata": {"name": name},
                "provisioner": provisioner,
                "volumeBindingMode": "Immediate" if name == "now" else "WaitForFirstConsumer",
                "allowedTopologies": [{"matchLabelExpressions": [each]} for each in zones[:1]],
            },
        )
    for name, reports in zip(DRIVERS, (dice.chance(0.2), dice.chance(0.9)), strict=False):
        yield f"{STORAGE}/csidrivers", {"metadata": {"name": name}, "spec": {"storageCapacity": reports}}
    for number in range(8):
        topology = dice.selector(NODE_LABELS) if dice.chance(0.4) else {"matchLabels": {HOSTNAME: dice.choice(NODES)}}
        yield (
            f"{STORAGE}/namespaces/default/csistoragecapacities",
            {
                "metadata": {"name": f"capacity{number}"},
                "storageClassName": dice.choice(["pool", "pool", "pool", "disk"]),
                "nodeTopology": dice.rarely(0.9, topology),
                "capacity": dice.maybe(0.9, lambda: _size(dice)),
                "maximumVolumeSize": dice.maybe(0.3, lambda: _size(dice)),
            },
        )
    for node in nodes:
        drivers = [
            {"name": name, "nodeID": node, "allocatable": dice.rarely(0.8, {"count": dice.choice([0, 1, 1, 2, 3])})}
            for name in DRIVERS
            if dice.chance(0.7)
        ]
        metadata = {"name": node, "annotations": {"storage.alpha.kubernetes.io/migrated-plugins": _MIGRATED}}
        yield f"{STORAGE}/csinodes", {"metadata": metadata, "spec": {"drivers": drivers}}


def claim(dice: Dice, name: str, volume: str | None) -> Object:
    """One that names a volume is nearly always bound to it."""
    kind = dice.choice(["local"] * 12 + ["pool"] * 8 + ["disk"] * 6 + ["old", "old", "now", "absent"])
    annotations = {
        "pv.kubernetes.io/bind-completed": dice.rarely(0.96 * bool(volume), "yes"),
        "volume.kubernetes.io/selected-node": dice.rarely(0.1, *NODES),
        "volume.beta.kubernetes.io/storage-class": dice.rarely(0.05, "local", "pool"),
    }
    spec = {
        "storageClassName": kind,
        "accessModes": dice.rarely(0.15 * bool(volume), ["ReadWriteOncePod"]) or [_access_mode(dice)],
        "volumeMode": dice.rarely(0.06, "Block"),
        "resources": {"requests": {"storage": _size(dice)}},
        "selector": dice.maybe(0.2, lambda: dice.selector(_VOLUME_LABELS)),
        "volumeName": volume,
    }
    return {"metadata": {"name": name, "annotations": annotations}, "spec": spec}


def bound_volume(dice: Dice, name: str, namespace: str, claim_name: str) -> Object:
    manifest = free_volume(dice, name)
    spec = manifest["spec"]
    spec["claimRef"] = {"namespace": namespace, "name": claim_name}
    spec["nodeAffinity"] = dice.rarely(0.4, spec["nodeAffinity"])
    if dice.chance(0.1):  # without topology, which kube-scheduler would translate to the driver's own label
        spec |= dict.fromkeys(("csi", "nodeAffinity", "volumeAttributesClassName"))
        spec["awsElasticBlockStore"] = {"volumeID": _ebs_id(dice)}
    elif dice.chance(0.5):
        key = dice.choice([ZONE, ZONE, OLD_ZONE, REGION])
        manifest["metadata"]["labels"][key] = "east" if key == REGION else "__".join(dice.some(NODE_LABELS[ZONE]))
    return manifest


def free_volume(dice: Dice, name: str) -> Object:
    on_host = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [dice.choice(NODES)]}]}
    terms = [on_host] if dice.chance(0.7) else dice.several(1, dice.node_term)
    spec = {
        "storageClassName": dice.choice(["local"] * 6 + ["pool", "disk"]),
        "accessModes": sorted({_access_mode(dice), _access_mode(dice)}),
        "volumeMode": dice.rarely(0.1, "Block"),
        "volumeAttributesClassName": dice.rarely(0.04, "gold"),
        "capacity": {"storage": _size(dice)},
        "csi": {"driver": dice.choice(DRIVERS[:2]), "volumeHandle": name},
        "nodeAffinity": dice.rarely(0.95, {"required": {"nodeSelectorTerms": terms}}),
    }
    return {"metadata": {"name": name, "labels": dice.labels(_VOLUME_LABELS, 0.7)}, "spec": spec}


def of_pod(dice: Dice, with_ephemeral: bool) -> list[Object]:
    def source() -> Object:
        shared = {"readOnly": dice.chance(0.5)}
        if dice.chance(0.3):
            return dice.choice(
                [
                    {"gcePersistentDisk": {"pdName": "pd", **shared}},
                    {"awsElasticBlockStore": {"volumeID": _ebs_id(dice), **shared}},
                    {"iscsi": {"targetPortal": "192.0.2.9", "iqn": "iqn.2001-04.com.example:a", "lun": 0, **shared}},
                    {"rbd": {"monitors": dice.some(["192.0.2.7", "192.0.2.8", "192.0.2.9"]), "image": "a", **shared}},
                    {"emptyDir": {}},
                ]
            )
        if with_ephemeral and dice.chance(0.15):
            return {"ephemeral": {"volumeClaimTemplate": {"spec": claim(dice, "", None)["spec"]}}}
        return {"persistentVolumeClaim": {"claimName": names.pop()}}

    names = dice.sample([*CLAIMS, "absent"], 3)
    return [{"name": f"v{number}", **source()} for number in range(dice.choice([0, 0, 0, 0, 1, 1, 1, 2, 2, 3]))]


def _size(dice: Dice) -> str:
    return f"{dice.randint(1, 12)}Gi"


def _access_mode(dice: Dice) -> str:
    return "ReadWriteMany" if dice.chance(0.12) else "ReadWriteOnce"


def _ebs_id(dice: Dice) -> str:
    return f"vol-{dice.randint(1, 3)}"
