"""The PodGroup of scheduler-plugins: the gang that it declares, and its status as the members make it."""

from collections import Counter

from numafit.kube.objects import PodGroup, PodGroupStatus
from numafit_scheduler.gangs.gang import Gang, GangSpec

EVICT_ANNOTATION = "numafit/evict-incomplete"

_FINAL = ("Finished", "Failed")


def spec_of(group: PodGroup) -> GangSpec:
    metadata, spec = group.metadata, group.spec
    timeout, evicts = max(0, spec.schedule_timeout_seconds or 0), metadata.annotations.get(EVICT_ANNOTATION) == "true"
    quorum = max(1, spec.min_member)
    return GangSpec(metadata.uid, metadata.creation_timestamp, quorum, spec.min_resources, timeout, evicts)


def status_of(gang: Gang, before: PodGroupStatus) -> PodGroupStatus:
    """Unlike upstream's controller, this leaves Failed when a replacement comes, and Finished when a new run does."""
    phases = Counter(pod.phase for pod in gang.members)
    running, succeeded, failed = phases["Running"], phases["Succeeded"], phases["Failed"]
    alive = sum(not (pod.finished or pod.terminating) for pod in gang.members)
    if before.phase in _FINAL and not alive and len(gang.members) < gang.quorum:
        return before  # the members are being cleared away
    if succeeded >= gang.quorum and not alive:
        phase = "Finished"
    elif running + succeeded >= gang.quorum:
        phase = "Running"
    elif alive + succeeded >= gang.quorum:
        phase = "Scheduling"
    elif failed and failed + alive + succeeded >= gang.quorum:
        phase = "Failed"
    else:
        phase = "Pending"
    return PodGroupStatus(phase, running, succeeded, failed, _occupant(gang, before.occupied_by))


def _occupant(gang: Gang, before: str) -> str:
    """The owners of one member. Where members have different ones, it stays with those that it has."""
    owners = {",".join(sorted(f"{pod.namespace}/{name}" for name in pod.owners)) for pod in gang.members if pod.owners}
    return before if before in owners else min(owners, default=before)
