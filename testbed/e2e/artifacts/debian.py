"""Builds Debian root file systems from the mirror that this machine's apt uses."""

from collections.abc import Iterable
from pathlib import Path

from testbed.e2e.host import StepFailed, run

SUITE = "bookworm"

_DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/man/*",
)


def mirror() -> str:
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Identifier: Packages").split()
    if not mirrors:
        raise StepFailed("apt knows no Debian mirror; add one to its sources and run `apt-get update`")
    return mirrors[0]


def bootstrap(target: Path, packages: Iterable[str] = ()) -> None:
    """A minimal system with apt and `packages`, as a folder or, if `target` ends in .tar, an archive."""
    # In a mount namespace of its own, so that an interrupted build leaves no /proc or /dev mounted in the target.
    run(
        "unshare",
        "--mount",
        "mmdebstrap",
        "--mode=root",
        "--variant=apt",
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        *(f"--include={package}" for package in packages),
        SUITE,
        target,
        mirror(),
    )
