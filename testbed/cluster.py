"""A cluster: a control plane, the nodes that join it, and the programs that run against it."""

import atexit
import contextlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from testbed.api import ApiError
from testbed.control_plane import ControlPlane
from testbed.credentials import write_kubeconfig
from testbed.host import binaries
from testbed.host.ports import Ports
from testbed.host.processes import Processes
from testbed.kubelet.devices import Device
from testbed.kubelet.machine import Shape
from testbed.kubelet.namespaces import require_user_namespaces
from testbed.kubelet.node import MAX_FOLDER_LENGTH, Node
from testbed.waiting import wait_for

CRDS = Path(__file__).resolve().parent.parent / "manifests/crds"
DEFAULT_SHAPE = Shape()


class Cluster:
    """Use as a context manager, or call `start` and `stop`.

    `workdir` must be new or empty and is kept afterwards; without it a temporary folder is used and removed.
    """

    def __init__(
        self,
        workdir: str | Path | None = None,
        version: str | None = None,
        controller_manager: bool = False,
        scheduler: bool = False,
        apiserver_args: Iterable[str] = (),
    ) -> None:
        self._binaries = binaries.fetch(version)
        self._temporary = workdir is None
        self.dir = Path(workdir or tempfile.mkdtemp(prefix="numafit-")).resolve()
        self.dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(self.dir.iterdir()):
            raise FileExistsError(f"{self.dir} is not empty")
        self.kubeconfig = self.dir / "admin.kubeconfig"
        self.nodes: dict[str, Node] = {}
        self._controllers, self._scheduler = controller_manager, scheduler
        # These two admission plugins would wait for controllers.
        without = [] if controller_manager else ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]
        self._apiserver_args = [*without, *apiserver_args]
        self._ports = Ports()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._ports.release)
            self._processes = cleanup.enter_context(contextlib.closing(Processes(self.dir)))
            if self._temporary:
                self._processes.remove_afterwards(self.dir)
            self._control_plane = ControlPlane(
                self.kubeconfig, self._binaries, self._processes, self._ports, self._apiserver_args
            )
            self.api = cleanup.enter_context(contextlib.closing(self._control_plane.api))
            self.port, self.certificate = self._control_plane.port, self._control_plane.certificate
            self._control_plane.start_etcd()
            self.start_apiserver()
            if self._controllers:
                self._control_plane.start_controller_manager()
            if self._scheduler:
                self.start_scheduler()
            self._cleanup = cleanup.pop_all()
        atexit.register(self.stop)
        return self

    def stop(self) -> None:
        atexit.unregister(self.stop)
        with self._cleanup:
            while self.nodes:
                self.nodes.popitem()[1].stop()

    # Nodes

    def add_node(
        self,
        name: str,
        shape: Shape | Path = DEFAULT_SHAPE,
        config: Mapping[str, Any] | None = None,
        devices: Mapping[str, Iterable[Device]] | None = None,
        *,
        wait: bool = True,
        verbosity: int = 2,
        flags: Iterable[str] = (),
        drop_ins: Mapping[str, Mapping[str, Any]] | None = None,
        serve: bool = False,
    ) -> Node:
        """Start a kubelet. With `wait=False`, call `wait_ready` before using it.

        `shape` may also be a folder that holds a captured sys/ and proc/cpuinfo.
        `config` replaces top-level KubeletConfiguration keys (featureGates is merged); None removes a key.
        `drop_ins` are the files of its --config-dir. `serve` turns its HTTPS server on, at `node.server_port`.
        """
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise ValueError(f"not a DNS label: {name!r}")
        if name in self.nodes:
            raise ValueError(f"there is already a node {name}")
        require_user_namespaces()
        folder = self.dir / name
        folder.mkdir()
        if len(bytes(folder)) > MAX_FOLDER_LENGTH:
            folder = self._processes.short_alias(folder)
        node = self.nodes[name] = Node(
            self._control_plane,
            name,
            folder,
            shape,
            config or {},
            devices or {},
            flags=[f"--v={verbosity}", *flags],
            drop_ins=drop_ins,
            server_port=self.reserve_port() if serve else None,
        )
        node.start_kubelet()
        if wait:
            node.wait_ready()
        return node

    def wait_ready(self, timeout: float = 90) -> None:
        """Wait for all nodes."""
        for node in self.nodes.values():
            node.start_plugins(timeout)
        for node in self.nodes.values():
            node.wait_ready(timeout)

    def remove_node(self, name: str) -> None:
        """Stop a node, and delete its pods, its Node object and its files. The name can be used again."""
        self.nodes.pop(name).stop()
        for pod in self.api.get(f"/api/v1/pods?fieldSelector=spec.nodeName={name}")["items"]:
            with contextlib.suppress(ApiError):  # a controller may be ahead of us
                self.api.delete_pod(pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0)
        if self.api.get(f"/api/v1/nodes/{name}"):
            self.api.request("DELETE", f"/api/v1/nodes/{name}")
        shutil.rmtree(self.dir / name)

    # Processes

    @property
    def processes(self) -> Mapping[str, subprocess.Popen[bytes]]:
        return self._processes.named

    @property
    def process_group(self) -> int:
        """Whatever joins this group is killed with the cluster."""
        return self._processes.group

    def binary(self, name: str) -> Path:
        return self._binaries / name

    def reserve_port(self) -> int:
        """A free loopback port that no other cluster takes while this one runs."""
        return self._ports.reserve()

    def spawn(self, name: str, *command: str | Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Run a program that logs to `<name>.log` and ends with the cluster. `env` adds to this process's own."""
        return self._processes.spawn(name, command, env)

    def stop_process(self, name: str, grace: float = 5) -> int:
        """Send SIGTERM, and SIGKILL after `grace` seconds. Returns the exit status."""
        return self._processes.stop(name, grace)

    def start_scheduler(self, config: Mapping[str, Any] | None = None) -> subprocess.Popen[bytes]:
        """Launch the process `kube-scheduler`, with `config` merged into its KubeSchedulerConfiguration."""
        return self._control_plane.start_scheduler(config or {})

    def stop_apiserver(self) -> None:
        """End it as a crash would: a graceful stop waits a minute for open watches."""
        self.stop_process("kube-apiserver", grace=0)

    def start_apiserver(self) -> None:
        """Start it on the same port and data, and wait until it is ready."""
        self._control_plane.start_apiserver()

    # The API

    def kubectl(self, *args: str | Path, input: str | None = None) -> str:
        """What kubectl prints, run as an admin. Raises RuntimeError with its stderr if it fails."""
        command: list[str | Path] = [
            self.binary("kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.dir / 'kubectl.cache'}",
        ]
        done = subprocess.run(
            [*command, *args], input=input or "", capture_output=True, text=True, process_group=self.process_group
        )
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))} failed:\n{done.stderr.strip()}")
        return done.stdout

    def install_crds(self) -> None:
        """Apply manifests/crds, and wait until every version is served and in discovery."""
        for applied in self.kubectl("apply", "-f", CRDS, "-o", "name").split():
            name = applied.partition("/")[2]
            spec = self.api.get(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")["spec"]
            for version in spec["versions"]:
                self._wait_served(f"/apis/{spec['group']}/{version['name']}", spec["names"]["plural"])

    def _wait_served(self, group: str, plural: str) -> None:
        wait_for(lambda: self.api.get(group) and self.api.get(f"{group}/{plural}"), f"{group}/{plural} to be served")

    def service_account_kubeconfig(self, namespace: str, name: str, node: str | None = None) -> Path:
        """A kubeconfig for an existing account. With `node`, its token names that node, as a pod's token does."""
        spec: dict[str, Any] = {"expirationSeconds": 24 * 3600}
        if node:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Node", "name": node}
        reply = self.api.request("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {"spec": spec})
        path = self.dir / f"{'_'.join(filter(None, (namespace, name, node)))}.kubeconfig"
        write_kubeconfig(path, self.port, self.certificate, reply["status"]["token"])
        return path
