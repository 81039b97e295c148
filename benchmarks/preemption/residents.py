"""The low-priority pods that fill the cluster, and their return after a contender has evicted some."""

import random
import uuid
from collections.abc import Container, Iterable
from datetime import UTC, datetime, timedelta

import aiohttp
import msgspec

from benchmarks.scheduler.stage import Stage, each
from benchmarks.scheduler.workloads import BACKGROUND, guaranteed
from numafit.kube.client import collection_path
from numafit.kube.objects import PODS_PATH
from numafit.zones import Holding, NodeState
from testbed.api import Object
from testbed.paper import PaperNode, machine

from .store import store

PER_NODE = 100  # each has one CPU, and together they take all of a node's
HARDWARE = machine((PER_NODE // 2, PER_NODE // 2), memory_gib=128)
PRIORITIES = (0, 10, 20, 30)
MIB = range(256, 2049, 64)


class Residents:
    """A pod's name decides all else about it, so the nodes differ and a victim comes back as it was."""

    def __init__(self, stage: Stage, session: aiohttp.ClientSession) -> None:
        self._stage, self._session, self._now = stage, session, datetime.now(UTC)
        self._specs: dict[int, Object] = {}  # by the MiB that it asks for
        self._full: dict[PaperNode, tuple[NodeState, dict[str, Holding]]] = {}

    async def fill(self) -> None:
        await each(MIB, self._learn_spec)
        await each(self._stage.nodes.values(), self._fill)

    async def put_back(self, victims: Container[str], changed: Iterable[PaperNode]) -> None:
        """Each victim holds the same CPUs and memory as before."""

        async def restore(node: PaperNode) -> None:
            if gone := [name for name in _names(node) if name in victims]:
                await store(self._stage, self._session, [self._running(node, name) for name in gone])
            node.state, holdings = self._full[node]
            node.pods = dict(holdings)
            await self._stage.report(node)

        await each(changed, restore)

    async def _learn_spec(self, mib: int) -> None:
        """A dry run has the API server check the pod and fill in its defaults."""
        manifest = guaranteed("resident", 1, mib, namespace=BACKGROUND, schedulerName="other")
        path = collection_path(PODS_PATH, BACKGROUND)
        answer = await self._stage.api.request("POST", path, manifest, params={"dryRun": "All"})
        self._specs[mib] = msgspec.json.decode(answer)["spec"]

    async def _fill(self, node: PaperNode) -> None:
        pods = [self._running(node, name) for name in _names(node)]
        for pod in pods:
            node.admit(pod)
        assert len(node.pods) == PER_NODE and not node.state.free_cpus
        self._full[node] = node.state, dict(node.pods)
        await store(self._stage, self._session, pods)
        await self._stage.report(node)

    def _running(self, node: PaperNode, name: str) -> Object:
        dice = random.Random(name)
        spec = self._specs[dice.choice(MIB)].copy()
        spec |= {"nodeName": node.name, "priority": dice.choice(PRIORITIES)}
        started = (self._now - timedelta(seconds=dice.randrange(3600, 86400))).strftime("%Y-%m-%dT%H:%M:%SZ")
        uid = str(uuid.UUID(int=dice.getrandbits(128), version=4))
        metadata = {"name": name, "namespace": BACKGROUND, "uid": uid, "creationTimestamp": started, "generation": 1}
        app = {key: spec["containers"][0][key] for key in ("name", "image")}
        app |= {"ready": True, "state": {"running": {"startedAt": started}}}
        status = {"phase": "Running", "qosClass": "Guaranteed", "startTime": started, "containerStatuses": [app]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _names(node: PaperNode) -> list[str]:
    return [f"{node.name}-{index}" for index in range(PER_NODE)]
