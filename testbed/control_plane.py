"""Runs etcd, kube-apiserver and, on request, kube-controller-manager and kube-scheduler, all on loopback."""

import json
import secrets
import subprocess
from collections.abc import Iterable, Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any

from testbed.api import Api, ApiError
from testbed.credentials import write_certificate, write_kubeconfig, write_secret
from testbed.host.ports import Ports
from testbed.host.processes import Processes
from testbed.waiting import wait_for


class ControlPlane:
    def __init__(
        self, kubeconfig: Path, binaries: Path, processes: Processes, ports: Ports, apiserver_args: Iterable[str]
    ) -> None:
        """Write an admin's `kubeconfig`, and the other files beside it."""
        self.kubeconfig, self._dir = kubeconfig, kubeconfig.parent
        self.binaries, self.processes, self._apiserver_args = binaries, processes, list(apiserver_args)
        self.port = ports.reserve()
        self._etcd, self._etcd_peer = (f"http://127.0.0.1:{ports.reserve()}" for _ in range(2))
        self.certificate, self._key = self._dir / "server.crt", self._dir / "server.key"
        token = secrets.token_hex(16)
        write_certificate(self.certificate, self._key)
        write_secret(self._dir / "tokens.csv", f"{token},admin,admin,system:masters\n".encode())
        write_kubeconfig(kubeconfig, self.port, self.certificate, token)
        self.api = Api(self.port, token, self.certificate)

    def start_etcd(self) -> None:
        self._spawn(
            "etcd",
            f"--data-dir={self._dir / 'etcd.data'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={self._etcd_peer}",
            f"--initial-advertise-peer-urls={self._etcd_peer}",
            f"--initial-cluster=default={self._etcd_peer}",
        )

    def start_apiserver(self) -> None:
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.19.0.0/24",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self._dir / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://testbed.invalid",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self._key}",
            "--allow-privileged",
            # conda-forge's etcd cannot report a watch's progress. With this gate on, a watch that names no
            # resourceVersion waits for such a report and fails with "Too large resource version".
            "--feature-gates=WatchList=false",
            *self._apiserver_args,
        )
        self._wait_served(["etcd", "kube-apiserver"], ["/readyz", "/api/v1/namespaces/default"])

    def start_controller_manager(self) -> None:
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            f"--service-account-private-key-file={self._key}",
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self._dir / 'volume.plugins'}",
            "--kube-api-qps=200",
            "--kube-api-burst=400",  # its controllers share one identity, and start slowly at 20
        )
        # No pod can be created without the first, or start without the second.
        needed = ["serviceaccounts/default", "configmaps/kube-root-ca.crt"]
        self._wait_served(["kube-controller-manager"], [f"/api/v1/namespaces/default/{path}" for path in needed])

    def start_scheduler(self, overrides: Mapping[str, Any]) -> subprocess.Popen[bytes]:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **overrides,
            "clientConnection": {"kubeconfig": str(self.kubeconfig), **overrides.get("clientConnection", {})},
            "leaderElection": {"leaderElect": False, **overrides.get("leaderElection", {})},
        }
        path = self._dir / "kube-scheduler.yaml"
        path.write_text(json.dumps(config, indent=2))
        return self._spawn("kube-scheduler", f"--config={path}", "--secure-port=0")

    def _spawn(self, program: str, *args: str) -> subprocess.Popen[bytes]:
        return self.processes.spawn(program, [self.binaries / program, *args])

    def _wait_served(self, programs: list[str], paths: list[str]) -> None:
        def served() -> bool:
            self.processes.check_alive(*programs)
            try:
                return all(self.api.get(path) for path in paths)
            except (OSError, HTTPException, ApiError):
                return False

        wait_for(served, f"{programs[-1]} to be ready", 120, 0.1)
