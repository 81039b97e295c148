"""The guest's root disk and kernel: Debian with containerd, plus the files in rootfs/."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from testbed.e2e.artifacts import debian
from testbed.e2e.artifacts.cache import cached
from testbed.e2e.host import run

_ROOTFS = Path(__file__).with_name("rootfs")
_PACKAGES = (
    "linux-image-cloud-amd64",
    "systemd-sysv",
    "dbus",
    "udev",
    "procps",
    "iproute2",
    "iptables",
    "dropbear-bin",
    "containerd",
    "containernetworking-plugins",
    "catatonit",
)
_SERVICES = ("systemd-networkd", "dropbear", "containerd")


@dataclass(frozen=True)
class System:
    disk: Path
    kernel: Path
    initrd: Path
    catatonit: Path
    """A static program that can do nothing forever, which is all that a pause image needs."""


def system() -> System:
    files = sorted(path for path in _ROOTFS.rglob("*") if path.is_file())
    built = cached("guest", [Path(__file__), Path(debian.__file__), *files], _build)
    return System(built / "root.img", built / "vmlinuz", built / "initrd.img", built / "catatonit")


def make_disk(content: Path, disk: Path, size: str) -> None:
    run("mke2fs", "-q", "-t", "ext4", "-d", content, disk, size)


def _build(target: Path) -> None:
    root = target / "root"
    debian.bootstrap(root, _PACKAGES)
    shutil.copytree(_ROOTFS, root, dirs_exist_ok=True)
    run("chroot", root, "systemctl", "enable", *_SERVICES)
    for path in ("vmlinuz", "initrd.img", "usr/bin/catatonit"):
        shutil.copy(root / path, target)
    make_disk(root, target / "root.img", "4G")
    shutil.rmtree(root)
