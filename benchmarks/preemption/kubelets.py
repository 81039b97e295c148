"""Stands in for every node's kubelet and agent, in the same way for each contender, and notes when things happen."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import msgspec

from benchmarks.scheduler.stage import Stage
from benchmarks.scheduler.workloads import BACKGROUND
from numafit.admission import Admitted
from numafit.kube.objects import PODS_PATH
from testbed.api import Object
from testbed.paper import PaperNode


class Kubelets:
    """A victim stops at once. Each change to a node is followed by an update of its NRT. All times are monotonic."""

    def __init__(self, stage: Stage, tasks: asyncio.TaskGroup) -> None:
        self._stage, self._tasks = stage, tasks
        self.nominated: dict[str, float] = {}  # by the pod's name
        self.bound: dict[str, float] = {}
        self.evicted: dict[str, float] = {}
        self.refused: set[str] = set()  # bound where the admission model finds no zone for them
        self.deleted: set[str] = set()
        self.changed: set[PaperNode] = set()
        self._unreported: set[PaperNode] = set()
        self._reporting: set[PaperNode] = set()
        self._news = asyncio.Event()

    async def until(self, check: Callable[[], bool]) -> None:
        while not check():
            self._news.clear()
            await self._news.wait()

    async def follow(self, stream: AsyncIterator[list[bytes]]) -> None:
        async for lines in stream:
            for event in map(msgspec.json.decode, lines):
                if event["type"] == "ERROR":
                    raise RuntimeError(f"the watch of the pods has failed: {event['object']['message']}")
                if event["object"]["metadata"]["namespace"] == BACKGROUND:
                    self._see_resident(event["object"])
                elif event["type"] == "DELETED":
                    self.deleted.add(event["object"]["metadata"]["name"])
                elif event["object"]["spec"].get("priority"):  # the pod that shows a contender's start has none
                    self._see_urgent(event["object"])
            self._news.set()
        raise RuntimeError("the watch of the pods has ended")

    def _see_resident(self, pod: Object) -> None:
        metadata, node = pod["metadata"], self._stage.nodes[pod["spec"]["nodeName"]]
        if "deletionTimestamp" in metadata and metadata["name"] not in self.evicted:
            self.evicted[metadata["name"]] = time.monotonic()
            node.release(metadata["uid"])
            self._report_soon(node)
            self._tasks.create_task(self._stage.delete(BACKGROUND, metadata["name"]))

    def _see_urgent(self, pod: Object) -> None:
        name = pod["metadata"]["name"]
        if pod["status"].get("nominatedNodeName"):
            self.nominated.setdefault(name, time.monotonic())
        if "nodeName" in pod["spec"] and name not in self.bound:
            self.bound[name] = time.monotonic()
            node = self._stage.nodes[pod["spec"]["nodeName"]]
            if not isinstance(node.admit(pod), Admitted):
                self.refused.add(name)
            self._report_soon(node)

    def _report_soon(self, node: PaperNode) -> None:
        self.changed.add(node)
        self._unreported.add(node)
        if node not in self._reporting:
            self._reporting.add(node)
            self._tasks.create_task(self._report(node))

    async def _report(self, node: PaperNode) -> None:
        """As in the agent, the changes that come during one write share the next."""
        while node in self._unreported:
            self._unreported.remove(node)
            # The annotation makes a refused pod cost a write too, so that no contender gains by a wrong bind.
            await self._stage.report(node, written=str(time.monotonic()))
        self._reporting.remove(node)


@contextlib.asynccontextmanager
async def playing_kubelets(stage: Stage) -> AsyncIterator[Kubelets]:
    """At the end it waits for the writes that are under way."""
    stream = await stage.watch(PODS_PATH)
    async with asyncio.TaskGroup() as tasks:
        kubelets = Kubelets(stage, tasks)
        following = tasks.create_task(kubelets.follow(stream))
        yield kubelets
        following.cancel()
