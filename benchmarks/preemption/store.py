"""Writes running pods straight into the testbed's etcd, from where the API server serves them like any others.

Creating 100,000 pods through the API server takes minutes on two cores, and giving each a status takes as long again.
"""

import asyncio
import base64
from collections.abc import Sequence

import aiohttp
import msgspec

from benchmarks.scheduler.stage import Stage
from numafit.kube.client import ApiError, object_path
from numafit.kube.objects import PODS_PATH
from testbed.api import Object

_URL_FLAG = "--listen-client-urls="


async def store(stage: Stage, session: aiohttp.ClientSession, pods: Sequence[Object]) -> None:
    """In one transaction, of which etcd allows 128 writes. The pods must be whole, as nothing fills in defaults."""
    arguments = stage.cluster.processes["etcd"].args
    assert isinstance(arguments, Sequence)
    (url,) = (str(each).removeprefix(_URL_FLAG) for each in arguments if str(each).startswith(_URL_FLAG))
    writes = [{"requestPut": {"key": _text(_key(pod)), "value": _text(msgspec.json.encode(pod))}} for pod in pods]
    async with session.post(f"{url}/v3/kv/txn", data=msgspec.json.encode({"success": writes})) as response:
        if not response.ok:
            raise RuntimeError(f"etcd does not take the pods: {await response.text()}")
    await _cached(stage, pods[-1]["metadata"])


async def _cached(stage: Stage, metadata: Object) -> None:
    """Waits until the API server's cache has the pod, so that the writes cannot run far ahead of it."""
    path = object_path(PODS_PATH, metadata["name"], metadata["namespace"])
    async with asyncio.timeout(60):
        while True:
            try:
                served = await stage.api.request("GET", path, params={"resourceVersion": "0"})
                if metadata["uid"].encode() in served:
                    return
            except ApiError as error:
                if error.status != 404:
                    raise
            await asyncio.sleep(0.1)


def _key(pod: Object) -> bytes:
    return f"/registry/pods/{pod['metadata']['namespace']}/{pod['metadata']['name']}".encode()


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
