"""Fetches Kubernetes and etcd from conda-forge into the user's cache, once for each release."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from testbed.host.unavailable import TestbedUnavailable

DEFAULT_VERSION = "1.34.3"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")


def fetch(version: str | None = None) -> Path:
    """The folder that holds PROGRAMS: $K8S_BIN if set, else that of `version`, $NUMAFIT_KUBERNETES or the default."""
    if override := os.environ.get("K8S_BIN"):
        folder = Path(override).resolve()
        if missing := _missing(folder):
            raise TestbedUnavailable(f"K8S_BIN is {folder}, which lacks {missing}. Unset it to have them fetched.")
        return folder
    version = (version or os.environ.get("NUMAFIT_KUBERNETES") or DEFAULT_VERSION).removeprefix("v")
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise ValueError(f"{version!r} is not a Kubernetes release, such as {DEFAULT_VERSION}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "numafit"
    prefix = cache / f"kubernetes-{version}"
    if _missing(prefix / "bin"):
        print(f"Fetching Kubernetes {version} and etcd into {prefix} (first use only)", file=sys.stderr, flush=True)
        try:
            _install_once(version, prefix)
        except OSError as error:
            raise TestbedUnavailable(
                f"Cannot fetch Kubernetes {version} from conda-forge: {str(error).strip()}\n"
                f"Try again, or set K8S_BIN to a folder that holds {', '.join(PROGRAMS)}."
            ) from error
    return prefix / "bin"


def _missing(folder: Path) -> str:
    return ", ".join(name for name in PROGRAMS if not os.access(folder / name, os.X_OK))


def _install_once(version: str, prefix: Path) -> None:
    """Install beside `prefix` and rename, so that an interrupted fetch is never taken for a whole one."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "fetch.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _missing(prefix / "bin"):
            return
        partial = prefix.with_name(f"{prefix.name}.partial")
        for leftover in (partial, prefix):
            shutil.rmtree(leftover, ignore_errors=True)
        _install(version, partial, prefix)
        if missing := _missing(partial / "bin"):
            raise FileNotFoundError(f"its packages lack {missing}")
        partial.rename(prefix)


def _install(version: str, partial: Path, prefix: Path) -> None:
    script = Path(__file__).with_name("download.py")
    command: list[str | Path] = [sys.executable, "-P", script, version, partial, prefix, prefix.parent / "downloads"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as download:
        assert download.stdout
        cause = download.stdout.read()
        if download.wait():
            raise OSError(cause or f"the download exited with {download.returncode}")
