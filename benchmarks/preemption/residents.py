"""The low-priority pods that fill the cluster, and their return after a contender has evicted some."""

import random
from collections.abc import Iterable

from benchmarks.scheduler.stage import Stage, each
from benchmarks.scheduler.workloads import BACKGROUND, guaranteed
from numafit.zones import Holding, NodeState
from testbed.api import Object
from testbed.paper import PaperNode, machine

PER_NODE = 100  # each has one CPU, and together they take all of a node's
HARDWARE = machine((PER_NODE // 2, PER_NODE // 2), memory_gib=128)
PRIORITIES = (0, 10, 20, 30)


def _resident(node: str, name: str) -> Object:
    """The name decides the memory and the priority, so the nodes differ and a pod comes back as it was."""
    dice = random.Random(name)
    mib, priority = 64 * dice.randint(4, 32), dice.choice(PRIORITIES)
    return guaranteed(name, 1, mib, namespace=BACKGROUND, node=node, priority=priority, schedulerName="other")


class Residents:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._full: dict[str, NodeState] = {}
        self._holdings: dict[str, dict[str, Holding]] = {}  # by the node's name, and then by the pod's
        self._uids: dict[str, str] = {}  # by the pod's name

    async def fill(self) -> None:
        await each(self._stage.nodes.values(), self._fill)

    async def put_back(self, victims: Iterable[tuple[str, str]], changed: Iterable[PaperNode]) -> None:
        """Creates each victim, given as its node and its name, again. It holds the same CPUs and memory as before."""
        await each(victims, lambda victim: self._create(*victim))
        await each(changed, self._restore)

    async def _fill(self, node: PaperNode) -> None:
        holdings = self._holdings[node.name] = {}
        for index in range(PER_NODE):
            pod = await self._create(node.name, name := f"{node.name}-{index}")
            node.admit(pod)
            holdings[name] = node.pods[self._uids[name]]
        self._full[node.name] = node.state
        await self._stage.report(node)

    async def _create(self, node: str, name: str) -> Object:
        pod = await self._stage.create(_resident(node, name))
        self._uids[name] = pod["metadata"]["uid"]
        return pod

    async def _restore(self, node: PaperNode) -> None:
        node.state = self._full[node.name]
        node.pods = {self._uids[name]: holding for name, holding in self._holdings[node.name].items()}
        await self._stage.report(node)
