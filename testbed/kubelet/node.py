"""One node: a real kubelet in a sandbox, with its runtime and device plugins in this process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import grpc

from testbed.control_plane import ControlPlane
from testbed.host.processes import log_tail
from testbed.kubelet import rpc, sandbox
from testbed.kubelet.config import HEADER, PLUMBING, POLICY, SERVER, SYSCTLS
from testbed.kubelet.cri import Runtime
from testbed.kubelet.devices import Device, DevicePlugin
from testbed.kubelet.machine import Shape, copy_capture, write
from testbed.waiting import wait_for

pb = rpc.messages("podresources.proto")

# A unix socket's path holds 107 bytes, and this is the longest below a node's folder.
MAX_FOLDER_LENGTH = 107 - len("/kubelet/device-plugins/plugin-999.sock")

# A kubelet holds back a refusal until its first housekeeping, 2 s after it starts, and then until a 10 s tick.
# Only the log tells when that has run. It also proves that the kubelet watches pods, which Ready does not.
HOUSEKEEPING_FLAG, HOUSEKEEPING_LINE = "--vmodule=kubelet_pods=3", b"Clean up probes for terminated pods"


class Node:
    """Made by `Cluster.add_node`. All paths are as seen from the host."""

    def __init__(
        self,
        control_plane: ControlPlane,
        name: str,
        folder: Path,
        shape: Shape | Path,
        config: Mapping[str, Any],
        devices: Mapping[str, Iterable[Device]],
        *,
        flags: Iterable[str],
        drop_ins: Mapping[str, Mapping[str, Any]] | None,
        server_port: int | None,
    ) -> None:
        self.name, self.shape = name, shape
        self.dir = folder
        self.sysfs_root = self.dir / "machine/sys"
        self.procfs_root = self.dir / "machine/proc"
        self.root_dir = self.dir / "kubelet"
        self.podresources_socket = self.root_dir / "pod-resources/kubelet.sock"
        self.config_path = self.dir / "etc/kubelet.yaml"
        self.config_dir = self.dir / "etc/kubelet.conf.d"
        self.log_path = self.dir / "kubelet.log"
        self.server_port = server_port
        self.pid: int | None = None  # the kubelet's
        # The port is the same on both sides of the relay, so the Node object names one that works.
        server = {**SERVER, "port": server_port} if server_port else {}
        self.config: dict[str, Any] = {**HEADER, **PLUMBING, **POLICY, **server}
        self.flags = [*flags] if drop_ins is None else ["--config-dir=/etc/kubelet.conf.d", *flags]
        self.plugins = {
            resource: DevicePlugin(resource, pool, self.root_dir / f"device-plugins/plugin-{index}.sock")
            for index, (resource, pool) in enumerate(devices.items())
        }
        self._control_plane = control_plane
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._write_files()
        for file, settings in (drop_ins or {}).items():
            write(self.config_dir / file, json.dumps({**HEADER, **settings}, indent=2))
        self._configure(config)
        self.runtime = Runtime(self.dir / "run/cri.sock")
        self._channel = rpc.connect(self.podresources_socket)
        self._lister = rpc.stub(self._channel, "v1.PodResourcesLister")

    def _write_files(self) -> None:
        self.config_dir.mkdir(parents=True)
        if isinstance(self.shape, Shape):
            self.shape.write(self.dir / "machine")
        else:
            copy_capture(Path(self.shape), self.dir / "machine")
        for folder in ("root", "run", "kubelet", "machine/sys/fs/cgroup", "machine/sys/block", "machine/sys/class/net"):
            (self.dir / folder).mkdir(parents=True, exist_ok=True)
        for name, value in SYSCTLS.items():
            write(self.procfs_root / "sys" / name, value)
        etc = {
            "machine-id": uuid.uuid4().hex,
            "os-release": 'PRETTY_NAME="numafit testbed"',
            "hosts": "127.0.0.1 localhost",
            "passwd": "root:x:0:0::/:/bin/false",
            "kubeconfig": self._control_plane.kubeconfig.read_text(),
        }
        for name, text in etc.items():
            write(self.dir / "etc" / name, text)

    def _configure(self, overrides: Mapping[str, Any]) -> None:
        gates = {**self.config["featureGates"], **(overrides.get("featureGates") or {})}
        self.config = {k: v for k, v in {**self.config, **overrides, "featureGates": gates}.items() if v is not None}
        write(self.config_path, json.dumps(self.config, indent=2))

    # The kubelet's life

    def start_kubelet(self) -> None:
        """Launch the kubelet and return at once; follow with `wait_ready`."""
        if self._process:
            raise RuntimeError(f"the kubelet of {self.name} is already started")
        kubelet = self._control_plane.binaries / "kubelet"
        sandboxed: list[str | Path] = [sys.executable, "-IS", sandbox.__file__, self.dir, self.name]
        sandboxed += [str(self._control_plane.port), str(self.server_port or 0), kubelet]
        flags = ["--config=/etc/kubelet.yaml", "--kubeconfig=/etc/kubeconfig", f"--node-ip={sandbox.NODE_IP}"]
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [*sandboxed, *flags, HOUSEKEEPING_FLAG, *self.flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=self._control_plane.processes.group,
            )
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            self._process.wait()
            self._check_alive()
        self.pid = int(line)

    def start_plugins(self, timeout: float = 90) -> None:
        """Register the device plugins that are not running, as soon as the kubelet is up."""
        wait_for(self._serving, f"{self.name} to serve PodResources", timeout)
        for plugin in self.plugins.values():
            if not plugin.running:
                plugin.start()

    def wait_ready(self, timeout: float = 90) -> None:
        """Start the plugins; wait until the Node is Ready and the kubelet knows its devices and pods."""
        self.start_plugins(timeout)
        wait_for(self._ready, f"{self.name} to be Ready", timeout, 0.1)

    def stop_kubelet(self, sig: int = signal.SIGTERM) -> None:
        """Stop the kubelet and the device plugins. Containers stay, as with a real runtime."""
        if process := self._process:
            if process.poll() is None and self.pid:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.kill(self.pid, sig)
                    process.wait(5)
            process.communicate()  # closes its stdin, which makes the sandbox kill what is left
        self._process = self.pid = None
        for plugin in self.plugins.values():
            plugin.stop()

    def restart(self, config: Mapping[str, Any] | None = None) -> None:
        """Restart the kubelet. Its state files stay, so its CPU and memory manager policies cannot change."""
        self.stop_kubelet()
        self._configure(config or {})
        self.start_kubelet()
        self.wait_ready()

    def stop(self) -> None:
        self.stop_kubelet()
        self._channel.close()
        self.runtime.close()

    def _check_alive(self) -> None:
        if self._process is None:
            raise RuntimeError(f"the kubelet of {self.name} is not started")
        if self._process.poll() is not None:
            ending = log_tail(self.log_path, 8)
            raise RuntimeError(f"the kubelet of {self.name} exited; {self.log_path} ends:\n{ending}")

    def _serving(self) -> bool:
        self._check_alive()
        try:
            self.allocatable()
        except grpc.RpcError:
            return False
        return True

    def _ready(self) -> bool:
        self._check_alive()
        devices = {p.resource: str(sum(d.healthy for d in p.devices)) for p in self.plugins.values()}
        node = self._control_plane.api.get(f"/api/v1/nodes/{self.name}") or {}
        status = node.get("status", {})
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ()))
        if not (ready and devices.items() <= status["allocatable"].items()):
            return False
        if any(taint["key"] == "node.kubernetes.io/not-ready" for taint in node["spec"].get("taints", ())):
            return False
        if HOUSEKEEPING_LINE not in self.log_path.read_bytes()[self._log_start :]:
            return False
        running = f"/api/v1/pods?fieldSelector=spec.nodeName={self.name},status.phase=Running"
        bound = self._control_plane.api.get(running)["items"]
        try:
            listed = {(p.namespace, p.name) for p in self.list_pods()}
        except grpc.RpcError:  # the rate limit is shared with every other client
            return False
        return all((p["metadata"]["namespace"], p["metadata"]["name"]) in listed for p in bound)

    # Pods and PodResources

    def finish_pod(self, name: str) -> None:
        """Make a pod's running containers exit. With restartPolicy Never the pod then completes."""
        if not self.runtime.finish(name):
            raise LookupError(f"default/{name} has no running container on {self.name}")

    def list_pods(self) -> Any:
        """PodResources List, as protobuf messages (see proto/podresources.proto)."""
        return self._lister.List(pb.Nothing(), timeout=10).pod_resources

    def get_pod(self, name: str, namespace: str = "default") -> Any:
        """PodResources Get, which is off by default before 1.34."""
        return self._lister.Get(pb.PodName(pod_name=name, pod_namespace=namespace), timeout=10).pod_resources

    def allocatable(self) -> Any:
        return self._lister.GetAllocatableResources(pb.Nothing(), timeout=10)
