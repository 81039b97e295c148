"""What scheduler-plugins' cache needs from a report: the pod fingerprint, and when that cache falls behind."""

from collections.abc import Set

from msgspec import Struct

from numafit.nrt import Report
from numafit.nrt.fingerprint import Fingerprint, Method, digest, is_exclusive
from numafit.zones import Machine
from numafit_agent.report.counted_pods import CountedPod
from numafit_agent.scan.node_view import KnownPod
from numafit_agent.scan.snapshot import Snapshot


class CacheInputs(Struct, frozen=True):
    """When these change, that cache is out of date. A pod that starts changes them, though the report is the same."""

    machine: Machine
    pods: tuple[KnownPod, ...]  # those of the fingerprint that numafit did not bind, in the order of their names


def fingerprint_of(
    snapshot: Snapshot, report: Report, pods: list[CountedPod], excluded: Set[str]
) -> Fingerprint | None:
    """It covers the pods that the cache counts, which include finished pods until they are deleted."""
    if snapshot.known is None:
        return None
    devices = _listed_devices(report.state.machine, excluded)
    demands = {key: pod.demand for key, pod in snapshot.known.items() if pod.finished}
    demands |= {pod.key: pod.demand for pod in pods if pod.demand}
    return Fingerprint(digest(key for key, asked in demands.items() if is_exclusive(asked, devices)), Method.EXCLUSIVE)


def cache_inputs_of(snapshot: Snapshot, report: Report, excluded: Set[str]) -> CacheInputs:
    """numafit's own pods are left out, so that no NRT is touched in a cluster where it places all zoned pods."""
    devices = _listed_devices(report.state.machine, excluded)
    others = (pod for _, pod in sorted((snapshot.known or {}).items()) if not pod.bound_by_numafit)
    return CacheInputs(report.state.machine, tuple(pod for pod in others if is_exclusive(pod.demand, devices)))


def _listed_devices(machine: Machine, excluded: Set[str]) -> list[str]:
    return [pool.resource for pool in machine.devices if pool.resource not in excluded and any(pool.classes)]
