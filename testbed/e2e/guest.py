"""A QEMU machine with two zones, each of four CPUs and 2 GiB, that can reach the API server and nothing else."""

from pathlib import Path

from testbed.cluster import Cluster
from testbed.e2e.artifacts.disk import System, make_disk
from testbed.e2e.control_plane import SERVICE_ADDRESS
from testbed.e2e.host import PATIENCE, StepFailed, run
from testbed.host.processes import log_tail
from testbed.waiting import wait_for

# These two are also set in rootfs/etc.
NAME = "guest"
ADDRESS = "10.0.2.15"

ZONE_CPUS = {0: {0, 1, 2, 3}, 1: {4, 5, 6, 7}}

_HARDWARE = (
    "-machine q35 -accel tcg,thread=multi -nodefaults -display none -serial stdio -no-reboot",
    "-cpu Nehalem -smp 8,sockets=2,cores=2,threads=2 -m 4G",  # emulation gives SMT siblings only to Intel models
    "-object memory-backend-ram,id=m0,size=2G -numa node,nodeid=0,cpus=0-3,memdev=m0",
    "-object memory-backend-ram,id=m1,size=2G -numa node,nodeid=1,cpus=4-7,memdev=m1",
    "-numa dist,src=0,dst=1,val=21",
    "-device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci",
)
_KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 "
    "mitigations=off nowatchdog cryptomgr.notests apparmor=0 "  # each saves emulated time
    # The eight CPUs share the host's few. Go's idle threads would spin on them all, and starve the one with work.
    "systemd.setenv=GOMAXPROCS=2 systemd.setenv=GOGC=400"
)


class Guest:
    def __init__(self, cluster: Cluster, system: System, share: Path) -> None:
        """Boot with a copy of `share` at /share. QEMU ends with the cluster, and `system` is never written to."""
        self._key, self._port = cluster.dir / "ssh-key", cluster.reserve_port()
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key)
        self._key.with_suffix(".pub").rename(share / "ssh-key.pub")
        share_disk = share.with_suffix(".img")
        make_disk(share, share_disk, "2G")
        network = (
            f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._port}-{ADDRESS}:22,"
            # Only the cmd: form carries more than one connection.
            f"guestfwd=tcp:{SERVICE_ADDRESS}:443-cmd:nc.openbsd -N 127.0.0.1 {cluster.port}"
        )
        qemu = cluster.spawn(
            "qemu",
            "qemu-system-x86_64",
            *" ".join(_HARDWARE).split(),
            *("-kernel", system.kernel, "-initrd", system.initrd, "-append", _KERNEL_ARGUMENTS),
            *("-drive", f"file={system.disk},format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={share_disk},format=raw,if=virtio,readonly=on"),
            *("-netdev", network),
        )

        def booted() -> bool:
            if qemu.poll() is not None:
                raise StepFailed(f"QEMU exited:\n{log_tail(cluster.dir / 'qemu.log')}")
            try:
                return self.run("systemctl is-active containerd") == "active\n"
            except StepFailed:
                return False

        wait_for(booted, "the guest to boot", PATIENCE, interval=1)

    def run(self, script: str, stdin: str = "") -> str:
        """What a shell script prints in the guest, as root."""
        options = [
            "BatchMode=yes",
            "ConnectTimeout=120",
            "IdentitiesOnly=yes",
            "LogLevel=ERROR",
            # The guest makes a new host key at each boot.
            "StrictHostKeyChecking=accept-new",
            f"UserKnownHostsFile={self._key.with_name('known_hosts')}",
        ]
        ssh = ["ssh", "-F", "none", "-i", str(self._key), "-p", str(self._port), *(f"-o{each}" for each in options)]
        return run(*ssh, "root@127.0.0.1", f"set -e; {script}", stdin=stdin)
