"""What the end-to-end run needs from this machine, and how it runs the machine's programs."""

import contextlib
import os
import platform
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PATIENCE = 900  # seconds for any one wait; emulated CPUs on a busy machine take minutes to start a Python program

_PACKAGE_OF = {
    "buildah": "buildah",
    "make": "make",
    "mke2fs": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "nc.openbsd": "netcat-openbsd",
    "qemu-system-x86_64": "qemu-system-x86",
    "runc": "runc",
    "ssh": "openssh-client",
    "unshare": "util-linux",
}


class StepFailed(Exception):
    """The run cannot go on, for the reason in the message."""


def check_host() -> None:
    if platform.machine() != "x86_64" or not shutil.which("apt-get"):
        raise StepFailed("the end-to-end run needs Debian on x86-64")
    if missing := sorted({package for program, package in _PACKAGE_OF.items() if not shutil.which(program)}):
        raise StepFailed(
            f"some host packages are missing; as root, run:\n"
            f"  apt-get update && apt-get install --no-install-recommends {' '.join(missing)}"
        )
    if os.geteuid() != 0:
        raise StepFailed("mmdebstrap and buildah build root file systems here, so run this as root")


def run(*command: str | Path, stdin: str = "", timeout: float = 4 * PATIENCE) -> str:
    """The program's output, or a failure that quotes the end of it."""
    words = [str(word) for word in command]
    with subprocess.Popen(
        words,
        cwd=CHECKOUT,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except BaseException:
            # The whole group, and gently: make and mmdebstrap have children, and mounts to undo.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.communicate()
            raise
    if process.returncode:
        raise StepFailed(f"`{shlex.join(words)}` exited with {process.returncode}:\n{output[-2000:]}{errors[-3000:]}")
    return output
