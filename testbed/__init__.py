"""A real control plane and unmodified kubelets on synthetic NUMA hardware. See docs/testbed.md."""

from testbed.api import Api, ApiError
from testbed.cluster import Cluster
from testbed.kubelet.devices import Device
from testbed.kubelet.dra import DraDriver
from testbed.kubelet.machine import Shape
from testbed.kubelet.node import Node
from testbed.kubelet.pci import PciDevice
from testbed.pods import container, pod
from testbed.waiting import wait_for

__all__ = [
    "Api",
    "ApiError",
    "Cluster",
    "Device",
    "DraDriver",
    "Node",
    "PciDevice",
    "Shape",
    "container",
    "pod",
    "wait_for",
]
