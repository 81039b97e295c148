"""Looks after gangs outside planning: their status, their events, and those that are left half bound."""

import asyncio
import logging
from http import HTTPStatus

import msgspec

from numafit.kube.client import MERGE_PATCH, ApiError, object_path
from numafit.kube.objects import POD_GROUPS_PATH, PodGroup
from numafit_scheduler.eviction import evict
from numafit_scheduler.gang_status import status_of
from numafit_scheduler.metrics import Metrics
from numafit_scheduler.notices import Notice, Notices
from numafit_scheduler.plan.planner import Hold, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.gang import Gang
from numafit_scheduler.writer import Writer

EVICT_ANNOTATION = "numafit/evict-incomplete"
BATCH_SECONDS = 0.5
RETRY_SECONDS = 5

log = logging.getLogger(__name__)


class GangKeeper:
    def __init__(self, planner: Planner, writer: Writer, notices: Notices, metrics: Metrics) -> None:
        self._planner, self._writer, self._notices, self._metrics = planner, writer, notices, metrics
        self._clock = planner.cluster.clock
        self._changed: dict[Gang, None] = {}
        self._has_work = asyncio.Event()
        self._partial_since: dict[Gang, float] = {}
        self.incomplete: set[Gang] = set()  # partial for longer than their timeout
        self._holds: dict[Gang, Hold] = {}
        self._said: dict[Gang, str] = {}

    def look_at(self, gang: Gang) -> None:
        self._changed[gang] = None
        self._has_work.set()

    def held(self, gang: Gang, hold: Hold) -> None:
        self._holds[gang] = hold
        self.look_at(gang)

    def member_refused(self, gang: Gang, pod: PodInfo) -> None:
        self._metrics.broken_gangs.labels("refused").inc()
        note = f'the kubelet of {pod.node} refused the member "{pod.name}" with {pod.reason}'
        self._tell(gang, pod, Notice("MemberRefused", "Scheduling", note))

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            await asyncio.sleep(BATCH_SECONDS)
            self._has_work.clear()
            gangs, self._changed = self._changed, {}
            for gang in gangs:
                try:
                    await self._tend(gang)
                except ApiError as error:
                    if error.status != HTTPStatus.NOT_FOUND:
                        log.warning("cannot tend the gang %s: %s", gang.key, error)
                        asyncio.get_running_loop().call_later(RETRY_SECONDS, self.look_at, gang)

    async def _tend(self, gang: Gang) -> None:
        member = next(filter(self._planner.is_ours, gang.members), None)
        self._say_why_it_waits(gang)
        if gang.group and member and gang.partial:
            await self._watch_partial(gang, gang.group, member)
        else:
            self._partial_since.pop(gang, None)
            self.incomplete.discard(gang)
        # A group whose members all belong to another scheduler is left to that one.
        if gang.group and (member or not gang.members):
            placers = [self._planner.placer_of(member)] if member else self._planner.placers.values()
            if all(placer.profile.gang_args.manage_pod_group_status for placer in placers):
                await self._write_status(gang, gang.group)

    def _say_why_it_waits(self, gang: Gang) -> None:
        hold = self._holds.pop(gang, None)
        if not self._planner.pending(gang):
            self._said.pop(gang, None)
        elif hold and hold.pods[0].pending and self._said.get(gang) != hold.message:
            self._said[gang] = hold.message
            self._tell(gang, hold.pods[0], Notice("FailedScheduling", "Scheduling", hold.message))

    async def _watch_partial(self, gang: Gang, group: PodGroup, member: PodInfo) -> None:
        now, timeout = self._clock(), self._planner.timeout(gang, member)
        if (left := self._partial_since.setdefault(gang, now) + timeout - now) > 0:
            asyncio.get_running_loop().call_later(left, self.look_at, gang)
            return
        placed, evicts = gang.placed(), group.metadata.annotations.get(EVICT_ANNOTATION) == "true"
        note = f'only {len(placed)} of the {gang.quorum} members of "{gang.name}" have had a node for {timeout:g} s'
        if gang not in self.incomplete:
            self.incomplete.add(gang)
            self._metrics.broken_gangs.labels("timeout").inc()
            advice = "; evicting them" if evicts else f'; annotate the group {EVICT_ANNOTATION}: "true" to evict them'
            self._tell(gang, member, Notice("GangIncomplete", "Scheduling", note + advice))
            log.warning("%s/%s", member.namespace, note)
        for pod in placed if evicts else ():
            if self._planner.is_ours(pod):
                await evict(self._writer, pod, "GangIncomplete", note)

    async def _write_status(self, gang: Gang, group: PodGroup) -> None:
        if (status := status_of(gang, group.status)) != group.status:
            path = object_path(POD_GROUPS_PATH, group.metadata.name, group.metadata.namespace) + "/status"
            patch = {"metadata": {"uid": group.metadata.uid}, "status": msgspec.structs.asdict(status)}
            await self._writer.request("PATCH", path, patch, MERGE_PATCH)

    def _tell(self, gang: Gang, member: PodInfo, notice: Notice) -> None:
        if gang.group:
            self._notices.about_group(gang.group, notice, member.spec.scheduler_name)
