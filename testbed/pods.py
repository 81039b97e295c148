"""Builds pod manifests."""

from collections.abc import Iterable, Mapping
from typing import Any


def container(
    name: str = "app",
    cpu: object = None,
    memory: str | None = None,
    extra: Mapping[str, object] | None = None,
    **fields: Any,
) -> dict[str, Any]:
    """A container whose requests equal its limits. `extra` holds devices and hugepages."""
    limits = {k: str(v) for k, v in {"cpu": cpu, "memory": memory, **(extra or {})}.items() if v is not None}
    return {"name": name, "image": "testbed.invalid/none:1", "resources": {"limits": limits}, **fields}


def pod(
    name: str,
    *containers: dict[str, Any],
    node: str | None = None,
    init: Iterable[dict[str, Any]] = (),
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> dict[str, Any]:
    """A pod that is never restarted. Other keywords are fields of its spec."""
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": dict(labels or {}),
        "annotations": dict(annotations or {}),
    }
    spec = {
        "containers": list(containers),
        "initContainers": list(init),
        "restartPolicy": "Never",
        "nodeName": node,
        **spec,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
