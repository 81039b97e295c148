"""The agent's loop: triggers -> coalesce -> snapshot -> build -> changed? -> publish or touch."""

import asyncio
import logging
import math
import time
from typing import Any

from numafit.backoff import Backoff
from numafit.endpoints import serve_endpoints
from numafit.kube.client import Api
from numafit.kube.watch import Watch
from numafit.nrt.wire import OwnedNrt
from numafit.service import run_together
from numafit_agent.kubelet.podresources import PodResources
from numafit_agent.kubelet.policy_source import PolicySource
from numafit_agent.metrics import Metrics
from numafit_agent.options import AgentOptions
from numafit_agent.publish.printer import Printer
from numafit_agent.publish.publisher import Publisher
from numafit_agent.publish.touches import Touches
from numafit_agent.report.reporter import Look, Reporter
from numafit_agent.scan.node_view import NodeView
from numafit_agent.scan.scanner import Observer
from numafit_agent.triggers.folders import watch_folders
from numafit_agent.triggers.hotplug import watch_hotplug
from numafit_agent.triggers.queue import Trigger, Triggers
from numafit_agent.unready import NoKubelet, Unready

MOMENT_SECONDS = 0.5  # a shorter failure is a race with the kubelet, and is no reason to call the report stale
STOP_SECONDS = 2
STUCK_SECONDS = 120

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, options: AgentOptions, api: Api | None, excluded: frozenset[str]) -> None:
        metrics = self._metrics = Metrics()
        self._options = options
        self._triggers = Triggers(lambda trigger: metrics.triggers.labels(trigger.name.lower()).inc())
        prompt = self._triggers.prompt
        self.kubelet = PodResources(options.socket_path, lambda method: metrics.calls.labels(method).inc())
        self._view = NodeView(api, options.node_name, prompt) if api else None
        self.observer = Observer(options, self.kubelet, PolicySource(options, api), self._view)
        self.reporter = Reporter(options, self.observer, excluded)
        self.watches: list[Watch[Any]] = [*self._view.watches] if self._view else []
        self._outlet: Publisher | Printer = Printer(options.output)
        if api and not options.no_publish:
            self._outlet = Publisher(api, options.node_name, lambda: prompt(Trigger.NRT), metrics.writes.inc)
            self.watches.append(self._outlet.watch)
        self._touches = Touches(options.touch_after, options.touch_interval)
        self._touch_timer: asyncio.TimerHandle | None = None
        self._problem = "no report has been made yet"
        self._logged = ""
        self._failing_since: float | None = None
        self._unanswered_since: float | None = None
        self._busy_since: float | None = None
        self._backoff = Backoff(0.05, 5)

    async def run(self) -> None:
        options, prompt = self._options, self._triggers.prompt
        try:
            await run_together(
                self._loop(),
                self._triggers.poll(options.sleep_interval),
                watch_folders(options, prompt),
                watch_hotplug(lambda: prompt(Trigger.HARDWARE)),
                self.kubelet.watch(lambda: prompt(Trigger.KUBELET)),
                *(watch.run() for watch in self.watches),
                serve_endpoints(options.listen, self._metrics.registry, self._health, lambda: self._problem),
            )
        except asyncio.CancelledError:
            await self._mark_stale("the agent has stopped", STOP_SECONDS)
            raise

    async def publish(self, nrt: OwnedNrt) -> bool:
        return await self._outlet.publish(nrt, self._view.uid if self._view else "")

    async def _loop(self) -> None:
        while True:
            await self._triggers.wait()
            await self.kubelet.wait_turn()
            self._busy_since = time.monotonic()
            try:
                await self._look_and_publish()
            except Unready as problem:
                await self._fail(problem)
            except Exception as error:
                log.exception("the look at the kubelet failed")
                await self._fail(Unready("internal", f"internal error: {error!r}"))
            self._busy_since = None

    async def _look_and_publish(self) -> None:
        batch = self._triggers.take()
        since = self._unanswered_since = self._unanswered_since or batch.since
        self._metrics.looks.inc()
        if Trigger.KUBELET in batch.triggers:
            self._backoff.reset()  # a kubelet that is back fills its List within a second, and no event says when
        look = await self.reporter.look(batch.triggers)
        if look.again_in is not None:
            self._triggers.prompt(Trigger.RETRY, look.again_in)
        if look.held_back:
            return
        self._metrics.scanned(look.report)
        if took_a_write := await self.publish(look.nrt):
            self._metrics.publish_delay.observe(time.monotonic() - since)
        if self._logged:
            log.info("reporting again")
        self._problem = self._logged = ""
        self._failing_since = self._unanswered_since = None
        self._backoff.reset()
        await self._touch_if_due(look, took_a_write)

    async def _touch_if_due(self, look: Look, took_a_write: bool) -> None:
        """It follows a look, so only a report that was just found to be true is touched."""
        if not isinstance(self._outlet, Publisher):
            return
        loop, touches = asyncio.get_running_loop(), self._touches
        touches.published(look.cache_inputs, took_a_write, loop.time())
        if touches.next_at <= loop.time():
            if await self._outlet.touch():
                self._metrics.touches.inc()
            touches.wrote(loop.time())  # one that failed is not repeated: the API server may be overloaded
        if self._touch_timer:
            self._touch_timer.cancel()
        if touches.next_at < math.inf:
            self._touch_timer = loop.call_at(touches.next_at, self._triggers.prompt, Trigger.TOUCH)

    async def _fail(self, problem: Unready) -> None:
        self._failing_since = self._failing_since or self._busy_since or 0
        self._triggers.prompt(Trigger.RETRY, self._backoff.delay())
        # A kubelet that has gone gets no grace: a pod that is bound now may be refused by its successor.
        if not isinstance(problem, NoKubelet) and time.monotonic() - self._failing_since < MOMENT_SECONDS:
            self._triggers.prompt(Trigger.RETRY, MOMENT_SECONDS / 2)
            return
        self._problem = str(problem)
        self._metrics.errors.labels(problem.stage).inc()
        if self._problem != self._logged:
            self._logged = self._problem
            log.warning("not ready: %s", problem)
        await self._mark_stale(self._problem, None)

    async def _mark_stale(self, cause: str, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout):
                await self._outlet.mark_stale(cause, self._view.uid if self._view else "")
        except (Unready, TimeoutError) as error:
            log.debug("cannot mark the report stale: %s", error)

    def _health(self) -> str:
        stuck = self._busy_since is not None and time.monotonic() - self._busy_since > STUCK_SECONDS
        return f"one look has taken more than {STUCK_SECONDS} s" if stuck else ""
