"""A real control plane and unmodified kubelets on synthetic NUMA hardware. See docs/testbed.md."""

from .api import Api, ApiError
from .cluster import Cluster
from .devices import Device
from .machine import Shape
from .namespaces import require_user_namespaces
from .node import Node
from .pods import container, pod
from .unavailable import TestbedUnavailable
from .waiting import wait_for

__all__ = [
    "Api",
    "ApiError",
    "Cluster",
    "Device",
    "Node",
    "Shape",
    "TestbedUnavailable",
    "container",
    "pod",
    "require_user_namespaces",
    "wait_for",
]
