"""The kubelet's PodResources API."""

import asyncio
import logging
import socket
import struct
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message

from numafit.backoff import Backoff
from numafit.bits import MAX_ID, mask_of
from numafit_agent.kubelet import podresources_pb2 as pb
from numafit_agent.kubelet.allocations import Allocatable, Allocation, Block, DeviceZones, ListedPod, Listing, PodKey
from numafit_agent.unready import NoKubelet, Unready

# The kubelet allows 100 calls a second and 10 at once, to all its clients together.
CALLS_PER_SECOND, BURST = 20, 4
CALL_SECONDS = 3.0
MAX_REPLY_BYTES = 16 << 20

_SERVICE = "/v1.PodResourcesLister/"
CHANNEL_OPTIONS = {
    "grpc.default_authority": "localhost",
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.max_receive_message_length": MAX_REPLY_BYTES,
    "grpc.use_local_subchannel_pool": 1,
}

log = logging.getLogger(__name__)


class Instance(NamedTuple):
    """Identifies one run of the kubelet by its socket. The time is needed, as a new socket often reuses the inode."""

    inode: int
    started: float  # in seconds since the epoch


class PodResources:
    """Use with `async with`."""

    def __init__(self, path: Path, on_call: Callable[[str], None]) -> None:
        self._path, self._on_call = path, on_call
        self._next_call = 0.0

    async def __aenter__(self) -> "PodResources":
        self._channel = grpc.aio.insecure_channel(f"unix:{self._path}", list(CHANNEL_OPTIONS.items()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close(None)

    def instance(self) -> Instance:
        try:
            status = self._path.stat()
        except OSError as error:
            raise NoKubelet(f"found no kubelet at {self._path}: {error.strerror}") from None
        return Instance(status.st_ino, status.st_mtime)

    def kubelet_pid(self) -> int:
        """The result is 0 unless the kubelet is in this process's pid namespace."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self._path))
            except OSError as error:
                raise NoKubelet(f"no kubelet answers at {self._path}: {error}") from None
            pid: int = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        return pid

    async def wait_turn(self) -> None:
        """Waits until another call fits within our share of the kubelet's rate limit."""
        if (delay := self._next_call - time.monotonic()) > 0:
            await asyncio.sleep(delay)

    async def list(self) -> Listing:
        return _listing(await self._call("List", pb.ListPodResourcesResponse))

    async def allocatable(self) -> Allocatable:
        reply = await self._call("GetAllocatableResources", pb.AllocatableResourcesResponse)
        return Allocatable(_cpus(reply.cpu_ids), _blocks(reply.memory), _device_zones(reply.devices))

    async def watch(self, prompt: Callable[[], None]) -> None:
        """Calls `prompt` when the kubelet starts or stops, and for each message if the kubelet serves Watch."""
        while True:
            await self._channel.channel_ready()
            prompt()
            stream = asyncio.create_task(self._follow_stream(prompt))
            try:
                await self._channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
            finally:
                stream.cancel()
            prompt()

    async def _follow_stream(self, prompt: Callable[[], None]) -> None:
        backoff = Backoff(0.5, 30)
        call: Any = self._channel.unary_stream(_SERVICE + "Watch")
        while True:
            try:
                async for _ in call(b""):
                    prompt()
                    backoff.reset()
            except grpc.aio.AioRpcError as error:
                log.debug("PodResources Watch ended: %s", error.details())
                if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                    return
            await asyncio.sleep(backoff.delay())

    async def _call(self, method: str, reply: type[Message]) -> Any:
        call: Any = self._channel.unary_unary(_SERVICE + method, response_deserializer=reply.FromString)
        deadline = time.monotonic() + CALL_SECONDS
        backoff = Backoff(0.02, 0.5)
        while True:
            await self.wait_turn()
            earliest = time.monotonic() - (BURST - 1) / CALLS_PER_SECOND
            self._next_call = max(self._next_call, earliest) + 1 / CALLS_PER_SECOND
            self._on_call(method)
            try:
                if (answer := await call(b"", timeout=CALL_SECONDS)) is None:
                    raise Unready("kubelet", f"the reply to {method} at {self._path} cannot be decoded")
                return answer
            except grpc.aio.AioRpcError as error:
                # The rate limit gives this code. So does a reply that is too large, which then fails at the deadline.
                if error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED or time.monotonic() > deadline:
                    cause = f"the kubelet did not answer {method} at {self._path}: {error.details()}"
                    is_gone = error.code() is grpc.StatusCode.UNAVAILABLE
                    raise (NoKubelet(cause) if is_gone else Unready("kubelet", cause)) from None
            await asyncio.sleep(backoff.delay())


def _listing(reply: pb.ListPodResourcesResponse) -> Listing:
    pods: dict[PodKey, list[ListedPod]] = {}
    for pod in reply.pod_resources:
        containers = {c.name: Allocation(_cpus(c.cpu_ids), _blocks(c.memory), _ids(c.devices)) for c in pod.containers}
        listed = ListedPod(containers, Allocation(_cpus(pod.cpu_ids), _blocks(pod.memory)))
        pods.setdefault((pod.namespace, pod.name), []).append(listed)
    held = (entry for pod in reply.pod_resources for container in pod.containers for entry in container.devices)
    return Listing(pods, _device_zones(held))


def _cpus(ids: Iterable[int]) -> int:
    return mask_of(id_ for id_ in ids if 0 <= id_ <= MAX_ID)


def _blocks(memory: Iterable[pb.ContainerMemory]) -> tuple[Block, ...]:
    return tuple(sorted(Block(m.memory_type, tuple(sorted(n.ID for n in m.topology.nodes)), m.size) for m in memory))


def _ids(entries: Iterable[pb.ContainerDevices]) -> frozenset[tuple[str, str]]:
    return frozenset((entry.resource_name, id_) for entry in entries for id_ in entry.device_ids)


def _device_zones(entries: Iterable[pb.ContainerDevices]) -> DeviceZones:
    devices: DeviceZones = {}
    for entry in entries:
        pool = devices.setdefault(entry.resource_name, {})
        zones = frozenset(node.ID for node in entry.topology.nodes)
        for id_ in entry.device_ids:
            pool[id_] = pool.get(id_, zones) | zones
    return devices
