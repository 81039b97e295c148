"""The devices that have been picked for a pod, from its placement until its bind is seen."""

from collections.abc import Sequence
from enum import StrEnum

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.devices.claims import Claims, Use
from numafit_scheduler.cache.hooks import ApiWriter, Assumption
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.claims.alignment import UNKNOWN, Aligned
from numafit_scheduler.rules.claims.binder import ClaimBinder


class Outcome(StrEnum):
    ALIGNED = "aligned"  # in the zones of its CPUs and memory, or in one zone if it has none
    MISALIGNED = "misaligned"
    UNKNOWN = "unknown"


class Devices(Assumption):
    def __init__(
        self,
        cluster: ClusterState,
        pod: PodInfo,
        uses: Sequence[Use],
        outcome: Outcome,
        zones: frozenset[int],
        home: frozenset[int],
    ) -> None:
        """`zones` are those of the devices, and `home` those that the kubelet is expected to give the pod."""
        self._cluster, self._pod, self._zones, self._home = cluster, pod, zones, home
        self.uses, self.outcome = uses, outcome

    def assume(self) -> None:
        for use in self.uses:
            self._cluster.index(Claims).plan(use)

    def forget(self) -> None:
        for use in self.uses:
            self._cluster.index(Claims).unplan(use)

    async def prepare(self, writer: ApiWriter) -> None:
        for use in self.uses:
            if self in self._cluster.assumptions.get(self._pod, ()):  # or else the pod has gone, or been withdrawn
                await self._cluster.index(ClaimBinder).reserve(use, self._pod, writer)

    def holds_in(self, zones: Sequence[int]) -> bool:
        return self.outcome is not Outcome.ALIGNED or self._home.issubset(zones)

    def __str__(self) -> str:
        if self.outcome is Outcome.UNKNOWN:
            return "whether its devices are aligned is not known"
        where = f" ({in_words(self._zones)})" if self._zones else ""
        return f"its devices are {'aligned' if self.outcome is Outcome.ALIGNED else 'not aligned'}{where}"


def outcome_of(found: Aligned, has_local_devices: bool, knows_pods_zones: bool) -> Outcome:
    if UNKNOWN in found.zones or (has_local_devices and not (found.zones and knows_pods_zones)):
        return Outcome.UNKNOWN
    return Outcome.MISALIGNED if found.excess else Outcome.ALIGNED


def in_words(zones: frozenset[int]) -> str:
    return f"zone {'+'.join(map(str, sorted(zones)))}"
