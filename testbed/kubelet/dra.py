"""A DRA driver for imaginary devices on one node: a kubelet plugin and its ResourceSlice."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any, Self

import grpc

from testbed.api import Api, Object
from testbed.kubelet import rpc
from testbed.kubelet.node import Node
from testbed.waiting import wait_for

RESOURCE_API = "/apis/resource.k8s.io/v1"
SLICES_PATH = f"{RESOURCE_API}/resourceslices"
# Both share a socket, since a plugin that names no endpoint is called where it registered.
SERVICES = ("pluginregistration.Registration", "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin")

registration, pb = rpc.messages("pluginregistration.proto"), rpc.messages("dra.proto")


class DraDriver:
    """Use as a context manager on a node that is ready. It publishes on entry, and leaves its slice behind on exit.

    `devices` has each device's attributes as the API writes them, by the device's name.
    """

    def __init__(
        self, api: Api, node: Node, devices: Mapping[str, Mapping[str, Any]], name: str = "gpu.example.com"
    ) -> None:
        self.name, self.devices = name, dict(devices)
        self.slice_name = f"{node.name}-{name}"
        self._api, self._node = api, node
        self._verdict: Any = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        sockets = (self._node.root_dir / f"plugins_registry/dra-{index}.sock" for index in itertools.count())
        self._verdict = None
        with contextlib.ExitStack() as cleanup:
            server = rpc.serve(next(socket for socket in sockets if not socket.exists()), self, *SERVICES)
            cleanup.callback(lambda: server.stop(0).wait())
            verdict = wait_for(lambda: self._verdict, f"{self._node.name} to register {self.name}")
            if not verdict.registered:
                raise RuntimeError(f"{self._node.name} refused {self.name}: {verdict.error}")
            self.publish()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def publish(self) -> None:
        """Writes `devices` as the next generation of a pool of one slice, which is named after the node.

        Call it again after the kubelet has restarted, because a kubelet that starts deletes its node's slices.
        """
        node, path = self._node.name, f"{SLICES_PATH}/{self.slice_name}"
        before = self._api.get(path)
        generation = before["spec"]["pool"]["generation"] + 1 if before else 1
        spec = {
            "driver": self.name,
            "nodeName": node,
            "pool": {"name": node, "generation": generation, "resourceSliceCount": 1},
            "devices": [{"name": name, "attributes": dict(attributes)} for name, attributes in self.devices.items()],
        }
        if before:
            self._api.request("PUT", path, {**before, "spec": spec})
        else:
            self._api.request("POST", SLICES_PATH, {"metadata": {"name": self.slice_name}, "spec": spec})

    def _prepare(self, wanted: Any) -> Object:
        """The kubelet sends only a claim's name and UID, so the devices are read from the API."""
        claim = self._api.get(f"{RESOURCE_API}/namespaces/{wanted.namespace}/resourceclaims/{wanted.name}")
        if not claim or claim["metadata"]["uid"] != wanted.uid or "allocation" not in claim["status"]:
            return {"error": f"claim {wanted.name} is gone or not allocated"}
        ours = [r for r in claim["status"]["allocation"]["devices"].get("results", ()) if r["driver"] == self.name]
        for result in ours:
            if result["pool"] != self._node.name or result["device"] not in self.devices:
                return {"error": f"{self._node.name} has no device {result['pool']}/{result['device']}"}
        return {"devices": [{"requests": [r["request"]], "pool": r["pool"], "name": r["device"]} for r in ours]}

    def GetInfo(self, request: Any, context: grpc.ServicerContext) -> Any:
        return registration.Plugin(type="DRAPlugin", name=self.name, supported_versions=["v1.DRAPlugin"])

    def NotifyRegistrationStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        self._verdict = request
        return registration.Nothing()

    def NodePrepareResources(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.Outcomes(by_uid={claim.uid: self._prepare(claim) for claim in request.claims})

    def NodeUnprepareResources(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.Releases(by_uid={claim.uid: {} for claim in request.claims})
