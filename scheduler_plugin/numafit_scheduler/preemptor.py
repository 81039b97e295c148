"""Carries out preemptions: the nominations, then the evictions."""

import asyncio
import logging
from collections.abc import Callable

from numafit.kube.client import STRATEGIC_PATCH, ApiError, object_path
from numafit.kube.objects import PODS_PATH
from numafit_scheduler.eviction import GONE, evict
from numafit_scheduler.metrics import Metrics
from numafit_scheduler.notices import Notice, Notices
from numafit_scheduler.plan.claimer import Preemption
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.events import Unit
from numafit_scheduler.writer import Writer

log = logging.getLogger(__name__)


class Preemptor:
    def __init__(
        self, writer: Writer, notices: Notices, metrics: Metrics, on_failed: Callable[[Unit, str], None]
    ) -> None:
        self._writer, self._notices, self._metrics, self._on_failed = writer, notices, metrics, on_failed
        self._queue: asyncio.Queue[tuple[Preemption, PodInfo]] = asyncio.Queue()

    def submit(self, preemption: Preemption, preemptor: PodInfo) -> None:
        self._queue.put_nowait((preemption, preemptor))

    async def run(self) -> None:
        while True:
            preemption, preemptor = await self._queue.get()
            try:
                await self._carry_out(preemption, preemptor)
            except ApiError as error:
                self._on_failed(preemption.unit, f"cannot preempt: {error}")

    async def _carry_out(self, preemption: Preemption, preemptor: PodInfo) -> None:
        """The nominations come first, so that a successor that finds the victims leaving knows for whom."""
        for pod, node in preemption.nominations.items():
            if pod.pending:
                await self._nominate(pod, node)
        if preemption.victims:
            self._metrics.preemptions.inc()
            self._metrics.victims.observe(len(preemption.victims))
        scheduler = preemptor.spec.scheduler_name
        for victim in preemption.victims:
            if not preemptor.pending:  # it was deleted, or has found room after all
                return
            if not victim.terminating:
                log.info("evicting %s from %s for %s", victim.key, victim.node, preemption.unit.key)
                # As in kube-scheduler, the victim's owner learns only a UID: the name may be another tenant's.
                note = f"Preempted by pod {preemptor.uid} on node {victim.node}"
                await evict(self._writer, victim, "PreemptionByScheduler", f"{scheduler}: {note}")
                self._notices.about_pod(victim, Notice("Preempted", "Preempting", note, warning=False), scheduler)

    async def _nominate(self, pod: PodInfo, node: str) -> None:
        patch = {"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node or None}}
        try:
            path = object_path(PODS_PATH, pod.name, pod.namespace) + "/status"
            await self._writer.request("PATCH", path, patch, STRATEGIC_PATCH)
        except ApiError as error:
            if error.status not in GONE:
                raise
