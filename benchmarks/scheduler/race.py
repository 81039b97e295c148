"""One burst of pods through one contender."""

import asyncio
import contextlib
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import msgspec

from numafit.kube.client import collection_path
from numafit.kube.objects import PODS_PATH
from testbed.api import Object
from testbed.paper import PaperNode

from .contenders import Contender
from .stage import CONCURRENCY, Stage, each
from .workloads import MEASURED

STALLED_SECONDS = 30


@dataclass(frozen=True)
class Result:
    bound: int
    rate: float  # pods a second, until the last bind
    cpu_ms: float  # for each pod, until the contender is quiet again
    peak_mib: float
    writes: float  # for each pod, of any kind
    left: Counter[str]  # the pods that were not bound, by their condition's reason

    @classmethod
    def median(cls, results: Sequence["Result"]) -> "Result":
        """Of the rate and the CPU, each by itself."""
        rate, cpu_ms = (statistics.median(getattr(each, name) for each in results) for name in ("rate", "cpu_ms"))
        return replace(min(results, key=lambda each: each.bound), rate=rate, cpu_ms=cpu_ms)


class Reporter:
    """Stands in for the agents: it answers every bind with an update of that node's NRT."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.events: asyncio.Queue[bytes] = asyncio.Queue()
        self._admitted: list[tuple[PaperNode, str]] = []
        self._locks = {name: asyncio.Lock() for name in stage.nodes}

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(CONCURRENCY)))

    async def undo(self) -> None:
        for node, uid in self._admitted:
            node.release(uid)
        await each({node for node, _ in self._admitted}, self._stage.report)

    async def _work(self) -> None:
        while True:
            pod = msgspec.json.decode(await self.events.get())["object"]
            node, uid = self._stage.nodes[pod["spec"]["nodeName"]], pod["metadata"]["uid"]
            async with self._locks[node.name]:
                node.admit(pod)
                self._admitted.append((node, uid))
                await self._stage.report(node, last=uid)  # a pod that is refused would otherwise change nothing
            self.events.task_done()


async def race(
    stage: Stage,
    contender: Contender,
    pods: Sequence[Object],
    reporter: Reporter | None = None,
    meanwhile: contextlib.AbstractAsyncContextManager[None] | None = None,
) -> Result:
    """Leaves the pods bound. `meanwhile` lasts from the start of the clock until the last bind."""
    async with stage.binds() as binds, contextlib.AsyncExitStack() as stack:
        with contender.paused():
            await each(pods, stage.create)
            writes, cpu = await _writes(stage), contender.cpu_seconds
            started = last = time.monotonic()
        if meanwhile:
            await stack.enter_async_context(meanwhile)
        bound = 0
        with contextlib.suppress(TimeoutError):
            while bound < len(pods):
                last, event = (
                    binds.get_nowait() if binds.qsize() else await asyncio.wait_for(binds.get(), STALLED_SECONDS)
                )
                bound += 1
                if reporter:
                    reporter.events.put_nowait(event)
    if reporter:
        await reporter.events.join()
    await contender.quiet()
    cpu, writes = contender.cpu_seconds - cpu, await _writes(stage) - writes
    left = await reasons(stage, MEASURED)
    if not bound:
        return Result(0, 0, inf, contender.peak_mib, inf, left)
    return Result(bound, bound / (last - started), 1000 * cpu / bound, contender.peak_mib, writes / bound, left)


async def reasons(stage: Stage, namespace: str) -> Counter[str]:
    """Of the pods that are not bound."""
    path, unbound = collection_path(PODS_PATH, namespace), {"fieldSelector": "spec.nodeName="}
    pods = msgspec.json.decode(await stage.api.request("GET", path, params=unbound))["items"]
    return Counter(pod["status"].get("conditions", [{}])[0].get("reason", "untried") for pod in pods)


async def _writes(stage: Stage) -> float:
    """Of pods, events and claims so far, as the API server counts them."""
    lines = (await stage.api.request("GET", "/metrics")).decode().splitlines()
    counters = (line for line in lines if line.startswith("apiserver_request_total{"))
    ours = (line for line in counters if any(f'resource="{r}"' in line for r in ("pods", "events", "resourceclaims")))
    return sum(
        float(line.rpartition(" ")[2]) for line in ours if any(f'verb="{v}"' in line for v in ("POST", "PATCH", "PUT"))
    )
