"""An in-memory container runtime and image service. It starts no processes.

A container's `command` scripts its life: ["true"] exits 0 at once, ["false"] exits 1,
["sleep", "N"] exits 0 after N seconds, and anything else runs until it is stopped.
The env var STOP_SECONDS makes it slow to stop, up to the pod's grace period.
"""

import itertools
import secrets
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from testbed.kubelet import rpc

pb = rpc.messages("cri.proto")
CREATED, RUNNING, EXITED = 0, 1, 2
READY, NOT_READY = 0, 1
CGROUPFS = 1
NOTHING = pb.Nothing()


@dataclass
class Container:
    sandbox_id: str
    command: list[str]
    env: dict[str, str]
    status: Any


def _matches(query: Any, item: Any) -> bool:
    return (
        query.id in ("", item.id)
        and (not query.HasField("state") or query.state.state == item.state)
        and all(item.labels.get(k) == v for k, v in query.label_selector.items())
    )


def _fields(message: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(message, name) for name in names}


class Runtime:
    def __init__(self, socket: Path) -> None:
        self._lock = threading.RLock()
        self._sandboxes: dict[str, Any] = {}
        self._containers: dict[str, Container] = {}
        self._addresses = itertools.count(2)
        self._closing = threading.Event()
        self._server = rpc.serve(socket, self, "runtime.v1.RuntimeService", "runtime.v1.ImageService")

    def close(self) -> None:
        self._closing.set()
        self._server.stop(0).wait()

    def containers(self, pod: str, namespace: str = "default") -> list[Container]:
        """The pod's containers, oldest first; `.status.resources.linux` holds the cpusets."""
        with self._lock:
            wanted = {"io.kubernetes.pod.name": pod, "io.kubernetes.pod.namespace": namespace}
            return [c for c in self._containers.values() if all(c.status.labels[k] == v for k, v in wanted.items())]

    def finish(self, pod: str, namespace: str = "default", exit_code: int = 0, container: str | None = None) -> int:
        """Make the pod's running containers (or the named one) exit. Returns how many did."""
        with self._lock:
            running = [
                c
                for c in self.containers(pod, namespace)
                if c.status.state == RUNNING and container in (None, c.status.metadata.name)
            ]
            for c in running:
                self._exit(c, exit_code)
        return len(running)

    def _exit(self, container: Container, code: int) -> None:
        with self._lock:
            status = container.status
            if status.state != EXITED:
                status.state, status.exit_code, status.finished_at = EXITED, code, time.time_ns()
                status.reason = "Error" if code else "Completed"

    @staticmethod
    def _find(table: dict[str, Any], key: str, context: grpc.ServicerContext) -> Any:
        if (item := table.get(key)) is None:
            context.abort(grpc.StatusCode.NOT_FOUND, f"{key} not found")
        return item

    # Runtime information

    def Version(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.VersionInfo(
            version="0.1.0", runtime_name="testbed", runtime_version="0.1.0", runtime_api_version="v1"
        )

    def Status(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.StatusReply(
            status={"conditions": [{"type": t, "status": True} for t in ("RuntimeReady", "NetworkReady")]}
        )

    def RuntimeConfig(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.RuntimeConfigReply(linux={"cgroup_driver": CGROUPFS})

    def _nothing(self, request: Any, context: grpc.ServicerContext) -> Any:
        return NOTHING

    UpdateRuntimeConfig = ReopenContainerLog = ListContainerStats = ListPodSandboxStats = ListImages = _nothing

    # Sandboxes

    def RunPodSandbox(self, request: Any, context: grpc.ServicerContext) -> Any:
        config = request.config
        with self._lock:
            n = next(self._addresses)
            sandbox = pb.SandboxDetail(
                id=secrets.token_hex(16),
                state=READY,
                created_at=time.time_ns(),
                network={"ip": f"198.18.{n >> 8 & 255}.{n & 255}"},
                linux={"namespaces": {"options": config.linux.security_context.namespace_options}},
                **_fields(config, "metadata", "labels", "annotations"),
            )
            self._sandboxes[sandbox.id] = sandbox
        return pb.Id(id=sandbox.id)

    def StopPodSandbox(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            if sandbox := self._sandboxes.get(request.id):
                sandbox.state = NOT_READY
            for c in self._containers.values():
                if c.sandbox_id == request.id:
                    self._exit(c, 137)
        return NOTHING

    def RemovePodSandbox(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            self._sandboxes.pop(request.id, None)
            self._containers = {k: c for k, c in self._containers.items() if c.sandbox_id != request.id}
        return NOTHING

    def PodSandboxStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            return pb.SandboxStatusReply(status=self._find(self._sandboxes, request.id, context))

    def ListPodSandbox(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            return pb.SandboxList(
                items=[
                    _fields(s, "id", "metadata", "state", "created_at", "labels", "annotations")
                    for s in self._sandboxes.values()
                    if _matches(request.filter, s)
                ]
            )

    # Containers

    def CreateContainer(self, request: Any, context: grpc.ServicerContext) -> Any:
        config = request.config
        status = pb.ContainerDetail(
            id=secrets.token_hex(16),
            state=CREATED,
            created_at=time.time_ns(),
            image_ref=config.image.image,
            resources={"linux": config.linux.resources},
            **_fields(config, "metadata", "image", "labels", "annotations"),
        )
        env = {e.key: e.value.decode() for e in config.envs}
        with self._lock:
            self._find(self._sandboxes, request.pod_sandbox_id, context)
            self._containers[status.id] = Container(request.pod_sandbox_id, list(config.command), env, status)
        return pb.Id(id=status.id)

    def StartContainer(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            c = self._find(self._containers, request.id, context)
            c.status.state, c.status.started_at = RUNNING, time.time_ns()
            match c.command:
                case ["true"]:
                    self._exit(c, 0)
                case ["false"]:
                    self._exit(c, 1)
                case ["sleep", seconds] if seconds.replace(".", "", 1).isdigit():
                    timer = threading.Timer(float(seconds), self._exit, (c, 0))
                    timer.daemon = True
                    timer.start()
        return NOTHING

    def StopContainer(self, request: Any, context: grpc.ServicerContext) -> Any:
        if (c := self._containers.get(request.id)) and c.status.state != EXITED:
            wanted = float(c.env.get("STOP_SECONDS", 0))
            self._closing.wait(min(wanted, request.timeout))
            self._exit(c, 137 if wanted > request.timeout else 0)
        return NOTHING

    def RemoveContainer(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            self._containers.pop(request.id, None)
        return NOTHING

    def ListContainers(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            return pb.ContainerList(
                containers=[
                    {"pod_sandbox_id": c.sandbox_id}
                    | _fields(
                        c.status, "id", "metadata", "image", "image_ref", "state", "created_at", "labels", "annotations"
                    )
                    for c in self._containers.values()
                    if _matches(request.filter, c.status) and request.filter.pod_sandbox_id in ("", c.sandbox_id)
                ]
            )

    def ContainerStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            return pb.ContainerStatusReply(status=self._find(self._containers, request.id, context).status)

    def UpdateContainerResources(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._lock:
            self._find(self._containers, request.id, context).status.resources.linux.MergeFrom(request.linux)
        return NOTHING

    # Images: every image is always present.

    def ImageStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.ImageReply(image={"id": request.image.image, "repo_tags": [request.image.image], "size": 1})

    def PullImage(self, request: Any, context: grpc.ServicerContext) -> Any:
        return pb.Id(id=request.image.image)

    def ImageFsInfo(self, request: Any, context: grpc.ServicerContext) -> Any:
        usage = {
            "timestamp": time.time_ns(),
            "fs_id": {"mountpoint": "/var/lib/kubelet"},
            "used_bytes": {"value": 1},
            "inodes_used": {"value": 1},
        }
        return pb.FsReply(image_filesystems=[usage], container_filesystems=[usage])
