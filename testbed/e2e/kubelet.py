"""Joins the guest to the cluster, with a kubelet that aligns CPUs and memory."""

import json
import shutil
from pathlib import Path
from typing import Any

from testbed.e2e.control_plane import SERVICE_ADDRESS, GuestCluster
from testbed.e2e.guest import ADDRESS, NAME, Guest
from testbed.e2e.host import PATIENCE
from testbed.kubelet.config import HEADER
from testbed.waiting import wait_for

# The topology policy is a flag, in rootfs/etc/systemd/system/kubelet.service.
_CONFIG = {
    **HEADER,
    "cpuManagerPolicy": "static",
    "memoryManagerPolicy": "Static",
    "reservedSystemCPUs": "0",
    # The kubelet insists that reservedMemory is the sum of the two before it.
    "systemReserved": {"memory": "412Mi"},
    "evictionHard": {"memory.available": "100Mi"},
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "512Mi"}}],
    "cgroupDriver": "systemd",
    "imageGCHighThresholdPercent": 100,  # nothing could be pulled again
    "runtimeRequestTimeout": "10m",
    "makeIPTablesUtilChains": False,
}
_KUBECONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "current-context": NAME,
    "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
    "clusters": [
        {"name": NAME, "cluster": {"server": f"https://{SERVICE_ADDRESS}", "certificate-authority": "ca.crt"}}
    ],
    "users": [{"name": NAME, "user": {"client-certificate": "client.pem", "client-key": "client.pem"}}],
}


def share_kubelet(cluster: GuestCluster, share: Path) -> None:
    shutil.copy(cluster.binary("kubelet"), share)
    shutil.copy(cluster.certificate, share / "ca.crt")
    cluster.issue(share / "client.pem", f"CN=system:node:{NAME},O=system:nodes")
    cluster.issue(share / "serving.pem", f"CN=system:node:{NAME},O=system:nodes", [ADDRESS])
    (share / "kubeconfig").write_text(json.dumps(_KUBECONFIG))


def join(cluster: GuestCluster, guest: Guest) -> None:
    """As under kubeadm, the kubelet serves with a certificate that it signs itself."""
    _start(guest, _CONFIG)
    wait_for(lambda: cluster.api.get(f"/api/v1/nodes/{NAME}"), "the node to register", PATIENCE, interval=1)
    cluster.kubectl("wait", "--for=condition=Ready", f"node/{NAME}", f"--timeout={PATIENCE}s")


def restart_with_signed_certificate(guest: Guest) -> None:
    """As under k3s or OpenShift, the kubelet then serves with a certificate from the cluster's authority."""
    _start(guest, {**_CONFIG, "tlsCertFile": "/share/serving.pem", "tlsPrivateKeyFile": "/share/serving.pem"})


def _start(guest: Guest, config: dict[str, Any]) -> None:
    script = "mkdir -p /var/lib/kubelet; cat > /var/lib/kubelet/config.yaml; systemctl restart kubelet"
    guest.run(script, stdin=json.dumps(config))
