"""Sends the binds: one at a time on each node, since that is the order of admission, and overlapped across nodes."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from numafit.backoff import Backoff
from numafit.kube.client import JSON, NO_VERDICT, ApiError, object_path
from numafit.kube.objects import PLACEMENT_ANNOTATION, PODS_PATH, Pod
from numafit.kube.salvage import decode_object
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.hooks import Assumption
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.cache.trial import Placement
from numafit_scheduler.effects.writer import Writer
from numafit_scheduler.ledger import Fit, Wait, predict
from numafit_scheduler.pod import PodInfo

MAX_REQUESTS = 32
MAX_BACKLOG = 128  # planning pauses beyond this, so that plans are fresh when they are sent
TURN_SECONDS = 150  # how long a gang member waits for the report that clears it
RESENDS = 4  # of a refused bind that keeps its room meanwhile: about 1.5 s in all

log = logging.getLogger(__name__)


class _Job(Struct, gc=False):
    placement: Placement
    news: int  # how much the node had seen when this was planned

    @property
    def wanted(self) -> bool:
        pod = self.placement.pod
        return pod.assumed and pod.node == self.placement.node.name


class Binder:
    def __init__(
        self,
        cluster: ClusterState,
        writer: Writer,
        on_bound: Callable[[PodInfo, NodeInfo, Sequence[Assumption]], None],
        on_failed: Callable[[PodInfo, str], None],
    ) -> None:
        self._cluster, self._writer = cluster, writer
        self._on_bound, self._on_failed = on_bound, on_failed
        self._lines: dict[NodeInfo, deque[_Job]] = {}
        self._news: dict[NodeInfo, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests = asyncio.Semaphore(MAX_REQUESTS)
        self._backlog = 0
        self.idle = asyncio.Event()
        self.has_capacity = True
        self._count(0)

    def submit(self, placement: Placement) -> None:
        job = _Job(placement, placement.node.news)
        if placement.fit is None:  # it takes nothing from a zone, so its order does not matter
            self._start(self._carry_out(job))
        elif line := self._lines.get(placement.node):
            line.append(job)
        else:
            self._lines[placement.node] = deque([job])
            self._start(self._work_through(placement.node))

    def hear_of(self, node: NodeInfo) -> None:
        """The node has news."""
        if news := self._news.pop(node, None):
            news.set()

    async def finish(self, seconds: float) -> bool:
        """Lets the binds under way end, so that a gang is not cut in half. Returns whether they all did."""
        unfinished = (await asyncio.wait(self._tasks, timeout=seconds))[1] if self._tasks else set()
        for task in unfinished:
            task.cancel()
        return not unfinished

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _work_through(self, node: NodeInfo) -> None:
        line = self._lines[node]
        while line:
            await self._carry_out(line[0])
            line.popleft()
        del self._lines[node]

    async def _carry_out(self, job: _Job) -> None:
        pod, node = job.placement.pod, job.placement.node
        assumptions = self._cluster.assumptions.get(pod, ())
        try:
            for assumption in assumptions:
                await assumption.prepare(self)
            is_cleared = await self._is_cleared(job)
            if is_cleared and all(each.holds_in(pod.placement.zones) for each in assumptions if pod.placement):
                await self._bind(pod, node)
                self._on_bound(pod, node, assumptions)
            elif job.wanted:
                self._cluster.withdraw(pod)
        except Exception as error:
            if not isinstance(error, ApiError):
                log.exception("the bind failed", extra={"pod": pod.key, "node": node.name})
            if job.wanted:
                pod.failed_on = (*pod.failed_on, node.name)[-16:]
                self._cluster.withdraw(pod)
                self._on_failed(pod, f"cannot bind to {node.name}: {error}")

    async def _is_cleared(self, job: _Job) -> bool:
        """Predicts again if the node has news. A gang member waits for its turn, and another pod is planned anew."""
        pod, node, fit = job.placement.pod, job.placement.node, job.placement.fit
        self._cluster.review_node(node)
        if fit is None or (not fit.in_turn and node.news == job.news):
            return job.wanted
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TURN_SECONDS):
                while job.wanted and node.states and (states := node.ledger.states_before(pod)):
                    prediction = predict(states, pod.demand)
                    if isinstance(prediction, Fit) and pod.placement:
                        zones = states.reported.machine.ids(prediction.zones)
                        pod.placement = replace(pod.placement, zones=tuple(zones))
                        self._cluster.take_turn(pod)
                        return True
                    if not (isinstance(prediction, Wait) and pod.group) or states.settled:
                        break
                    await self._news.setdefault(node, asyncio.Event()).wait()
                    self._cluster.review_node(node)
        return False

    async def _bind(self, pod: PodInfo, node: NodeInfo) -> None:
        """Raises ApiError only when the pod is known not to be bound here."""
        path = object_path(PODS_PATH, pod.name, pod.namespace)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": {PLACEMENT_ANNOTATION: str(pod.placement)}},
            "target": {"kind": "Node", "name": node.name},
        }
        backoff, unanswered, resends = Backoff(0.1, 5), False, RESENDS
        while pod.assumed and pod.node == node.name:
            try:
                await self.request("POST", f"{path}/binding", binding)
                return
            except ApiError as error:
                # Without an answer the bind may yet take effect. Sending it again is harmless, and settles that.
                unanswered |= error.status in NO_VERDICT
                bound = None if error.status in NO_VERDICT else await self._is_bound(path, pod, node, unanswered)
                if bound:
                    return
                if bound is not None and not (_is_worth_resending(pod, error) and (resends := resends - 1) >= 0):
                    raise
                log.warning("sending the bind again: %s", error, extra={"pod": pod.key, "node": node.name})
            await asyncio.sleep(backoff.delay())
        if pod.node != node.name or pod.terminating:
            raise ApiError(HTTPStatus.CONFLICT, "the pod has gone, or is bound elsewhere")

    async def _is_bound(self, path: str, pod: PodInfo, node: NodeInfo, unanswered: bool) -> bool | None:
        """None if there is no telling. An API server that is starting forbids everything for a moment."""
        try:
            found = decode_object(await self.request("GET", path), Pod)
        except msgspec.DecodeError:
            return None
        except ApiError as error:
            forbidden = error.status == HTTPStatus.FORBIDDEN and not unanswered
            return False if forbidden or error.status == HTTPStatus.NOT_FOUND else None
        return (found.metadata.uid, found.spec.node_name) == (pod.uid, node.name)

    async def request(self, method: str, path: str, body: object = None, content_type: str = JSON) -> bytes:
        """The writes that prepare a bind share its limits."""
        self._count(1)
        try:
            async with self._requests:
                return await self._writer.request(method, path, body, content_type)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._backlog += change
        (self.idle.clear if self._backlog else self.idle.set)()
        if self._backlog >= MAX_BACKLOG:
            self.has_capacity = False
        elif self._backlog <= MAX_BACKLOG // 2 and not self.has_capacity:
            self.has_capacity = True
            self._cluster.on_change()


def _is_worth_resending(pod: PodInfo, error: ApiError) -> bool:
    """A gang must not lose a member's room to a hiccup. A 500 may be etcd's timeout, and that write can still land."""
    if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
        return False
    return bool(pod.group) or error.status == HTTPStatus.INTERNAL_SERVER_ERROR
