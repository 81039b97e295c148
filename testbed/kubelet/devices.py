"""A device plugin for imaginary devices with NUMA affinity."""

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc

from testbed.kubelet import rpc

pb = rpc.messages("deviceplugin.proto")


@dataclass(frozen=True)
class Device:
    id: str
    numa: tuple[int, ...] = ()  # empty: the device reports no topology
    healthy: bool = True


class DevicePlugin:
    def __init__(self, resource: str, devices: Iterable[Device], socket: Path) -> None:
        self.resource = resource
        self.devices = tuple(devices)
        self.allocate_delay = 0.0  # seconds that each Allocate call takes
        self.socket = socket
        self._changed = threading.Condition()
        self._server: grpc.Server | None = None

    @property
    def running(self) -> bool:
        return self._server is not None

    def start(self) -> None:
        """Serve and register, once the kubelet listens: before that it deletes plugin sockets."""
        self.stop()
        with rpc.connect(self.socket.with_name("kubelet.sock")) as channel:
            grpc.channel_ready_future(channel).result(timeout=60)
            self._server = rpc.serve(self.socket, self, "v1beta1.DevicePlugin")
            hello = pb.Hello(version="v1beta1", endpoint=self.socket.name, resource_name=self.resource)
            rpc.stub(channel, "v1beta1.Registration").Register(hello, timeout=30)

    def stop(self) -> None:
        if self._server:
            self._server.stop(0).wait()
            self._server = None

    def set_devices(self, devices: Iterable[Device]) -> None:
        self.devices = tuple(devices)
        self._wake()

    def set_health(self, device_id: str, healthy: bool) -> None:
        if all(d.id != device_id for d in self.devices):
            raise KeyError(device_id)
        self.set_devices(replace(d, healthy=healthy) if d.id == device_id else d for d in self.devices)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def GetDevicePluginOptions(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.Nothing()

    def ListAndWatch(self, request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        context.add_callback(self._wake)
        while context.is_active():
            sent = self.devices
            yield pb.Inventory(
                devices=[
                    pb.Device(
                        id=d.id,
                        health="Healthy" if d.healthy else "Unhealthy",
                        topology={"nodes": [{"id": n} for n in d.numa]} if d.numa else None,
                    )
                    for d in sent
                ]
            )
            with self._changed:
                while self.devices is sent and context.is_active():
                    self._changed.wait()

    def Allocate(self, request: Any, context: grpc.ServicerContext) -> Any:
        time.sleep(self.allocate_delay)
        variable = "DEVICES_" + "".join(ch if ch.isalnum() else "_" for ch in self.resource).upper()
        return pb.Granted(containers=[{"envs": {variable: ",".join(c.ids)}} for c in request.containers])
