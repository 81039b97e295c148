"""Builds the objects of Dynamic Resource Allocation."""

from collections.abc import Mapping, Sequence
from typing import Any

from testbed.api import Object

RESOURCE_API = "/apis/resource.k8s.io/v1"
DRIVER = "gpu.example.com"  # and the name of the class of its devices
ZONE_ATTRIBUTE = "resource.kubernetes.io/numaNode"

_HEADER = {"apiVersion": "resource.k8s.io/v1"}


def gpus(*per_zone: int, name: str = "gpu") -> dict[str, Object]:
    """The attributes of each device, by its name."""
    zones = [zone for zone, count in enumerate(per_zone) for _ in range(count)]
    return {f"{name}-{index}": {ZONE_ATTRIBUTE: {"int": zone}} for index, zone in enumerate(zones)}


def resource_slice(node: str, devices: Mapping[str, Object], driver: str = DRIVER, **spec: Any) -> Object:
    """The whole of a pool that is named after the node."""
    listed = [{"name": name, "attributes": attributes} for name, attributes in devices.items()]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": listed} | spec
    return _HEADER | {"kind": "ResourceSlice", "metadata": {"name": f"{node}-{driver}"}, "spec": spec}


def device_class(name: str = DRIVER, **spec: Any) -> Object:
    """It selects the devices of the driver that has its name."""
    spec = {"selectors": selectors(f'device.driver == "{name}"')} | spec
    return _HEADER | {"kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def selectors(*expressions: str) -> list[Object]:
    return [{"cel": {"expression": expression}} for expression in expressions]


def exactly(
    count: int | None = 1, name: str = "gpus", of: str = DRIVER, where: Sequence[str] = (), **more: Any
) -> Object:
    """A request. A count of None asks for all."""
    amount = {"allocationMode": "All"} if count is None else {"count": count}
    return {"name": name, "exactly": {"deviceClassName": of, "selectors": selectors(*where), **amount, **more}}


def first_available(name: str, *alternatives: Object) -> Object:
    return {"name": name, "firstAvailable": [{"name": each["name"], **each["exactly"]} for each in alternatives]}


def resource_claim(name: str, *requests: Object, namespace: str = "default", **devices: Any) -> Object:
    metadata, spec = {"name": name, "namespace": namespace}, {"devices": {"requests": list(requests), **devices}}
    return _HEADER | {"kind": "ResourceClaim", "metadata": metadata, "spec": spec}


def claim_template(name: str, *requests: Object, **devices: Any) -> Object:
    claim = resource_claim(name, *requests, **devices)
    return claim | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}}


def claiming(manifest: Object, *claims: str, template: str = "") -> Object:
    """The pod, with these claims and one from the template, all used by its first container."""
    entries = [{"name": claim, "resourceClaimName": claim} for claim in claims]
    entries += [{"name": template, "resourceClaimTemplateName": template}] if template else []
    first, *others = manifest["spec"]["containers"]
    first = first | {"resources": first.get("resources", {}) | {"claims": [{"name": each["name"]} for each in entries]}}
    return manifest | {"spec": manifest["spec"] | {"containers": [first, *others], "resourceClaims": entries}}
