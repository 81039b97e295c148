"""Runs named, logged processes that cannot outlive this one."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.host import reaper


def log_tail(path: Path, lines: int = 30) -> str:
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - (1 << 18)))
        text = log.read().decode(errors="replace")
    # The kubelet's housekeeping is logged only for Node.wait_ready, and would crowd out the rest.
    return "\n".join([line for line in text.splitlines() if '] "Clean up ' not in line][-lines:])


class Processes:
    """All join the process group of a reaper, which waits on a pipe from this process.

    A parent-death signal would not do: it follows the spawning thread, and misses grandchildren. Being in a group
    of their own also spares them the terminal's Ctrl-C, so the owner can stop them in order.
    """

    def __init__(self, logs: Path) -> None:
        self.named: dict[str, subprocess.Popen[bytes]] = {}
        self._logs = logs
        self._reaper = subprocess.Popen(
            [sys.executable, "-IS", reaper.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )

    @property
    def group(self) -> int:
        return self._reaper.pid

    def remove_afterwards(self, folder: Path) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.write(f"{json.dumps(str(folder))}\n".encode())

    def short_alias(self, folder: Path) -> Path:
        """A short path to `folder`, whatever TMPDIR is."""
        parent = Path(tempfile.mkdtemp(prefix="numafit-", dir="/tmp"))
        self.remove_afterwards(parent)
        (parent / "node").symlink_to(folder)
        return parent / "node"

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        if name in self.named and self.named[name].poll() is None:
            raise ValueError(f"{name} is already running")
        with (self._logs / f"{name}.log").open("ab") as log:
            self.named[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
                process_group=self.group,
            )
        return self.named[name]

    def check_alive(self, *names: str) -> None:
        for name in names:
            if (code := self.named[name].poll()) is not None:
                raise RuntimeError(f"{name} exited with {code}:\n{log_tail(self._logs / f'{name}.log', 10)}")

    def stop(self, name: str, grace: float) -> int:
        process = self.named.pop(name)
        process.terminate()
        try:
            return process.wait(grace)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def close(self) -> None:
        for name in reversed(list(self.named)):
            self.stop(name, grace=0)
        self._reaper.communicate(b"\n")  # its stdout closes once the folders are gone
