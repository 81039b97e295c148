"""The least that a scheduler in Python can do: watch for pods, and bind each to the next node in turn."""

import asyncio
import itertools
import sys
from pathlib import Path

import msgspec
import uvloop

from numafit.kube.client import Api, object_path
from numafit.kube.objects import NODES_PATH, PODS_PATH, Object
from numafit.kube.watch import Watch, pages

BINDERS = 32


async def bind_all(kubeconfig: Path, selector: str) -> None:
    async with Api(kubeconfig, "ceiling") as api:
        listed = [raw async for items, _ in pages(api, NODES_PATH, {}) for raw in items]
        nodes = itertools.cycle([msgspec.json.decode(raw, type=Object).metadata.name for raw in listed])
        pending: asyncio.Queue[Object] = asyncio.Queue()

        async def bind() -> None:
            while True:
                pod = (await pending.get()).metadata
                binding = {"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": next(nodes)}}
                await api.request("POST", object_path(PODS_PATH, pod.name, pod.namespace) + "/binding", binding)

        watch = Watch(api, PODS_PATH, Object, pending.put_nowait, lambda _: None, field_selector=selector)
        await asyncio.gather(watch.run(), *(bind() for _ in range(BINDERS)))


if __name__ == "__main__":
    uvloop.run(bind_all(Path(sys.argv[1]), sys.argv[2]))
