"""Finds out whether this machine lets a user build the kubelet's sandbox, and if not, what to change."""

import functools
import subprocess
import sys
from pathlib import Path

from testbed.host.unavailable import TestbedUnavailable
from testbed.kubelet import sandbox

# sysctl: the value that forbids user namespaces, and one that allows them
SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


@functools.cache
def require_user_namespaces() -> None:
    """Raise TestbedUnavailable unless kubelets can run here."""
    if sys.platform != "linux":
        raise TestbedUnavailable("The testbed's kubelets need Linux user namespaces. Use a Linux virtual machine.")
    probe = subprocess.run([sys.executable, "-IS", sandbox.__file__, "--probe"], capture_output=True, text=True)
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
        raise TestbedUnavailable(
            f"The testbed runs kubelets in user namespaces, which this machine forbids ({cause}).\n"
            + advice(Path("/proc/sys"))
        )


def advice(sysctls: Path) -> str:
    commands = [
        f"    sudo sysctl -w {name}={allowing}"
        for name, (forbidding, allowing) in SWITCHES.items()
        if (file := sysctls / name.replace(".", "/")).exists() and file.read_text().strip() == forbidding
    ]
    if commands:
        return "\n".join(["To allow them until the next boot:", *commands])
    return (
        "They need Linux 5.12 or later. In a container, its seccomp profile is the usual cause. Start it with:\n"
        "    --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
    )
