"""Everything that one report is built from."""

from msgspec import Struct

from numafit.policy import Policy
from numafit_agent.hardware.pci import PciDevice
from numafit_agent.hardware.sysfs import Hardware
from numafit_agent.kubelet.allocations import Allocatable, DeviceZones, ListedPod, PodKey
from numafit_agent.kubelet.checkpoints import Checkpoints
from numafit_agent.scan.node_view import KnownPod


class Snapshot(Struct, frozen=True):
    hardware: Hardware
    policy: Policy
    allocatable: Allocatable
    devices: DeviceZones = {}  # all that are known, healthy or not
    listed: dict[PodKey, list[ListedPod]] = {}
    # These two are read before List is called, so List has all the allocations of a pod that they show as admitted.
    known: dict[PodKey, KnownPod] | None = None  # None without an API server
    pod_folders: frozenset[str] | None = None
    checkpoints: Checkpoints | None = None
    no_checkpoints: str = ""  # why there are no checkpoints
    kubelet_started: float = 0  # in seconds since the epoch
    pci: tuple[PciDevice, ...] = ()
    pci_buses: dict[str, int] = {}

    def is_admitted(self, pod: KnownPod) -> bool:
        return pod.admitted or pod.uid in (self.pod_folders or ())
