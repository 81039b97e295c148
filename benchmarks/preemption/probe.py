"""Finds the longest stall of a program's event loop, by asking for /healthz again and again.

The asking is done by a process of its own, so that a pause of the benchmark is not taken for one of the program.
"""

import asyncio
import contextlib
import json
import select
import sys
import time
from collections.abc import AsyncIterator
from http.client import HTTPConnection

INTERVAL_SECONDS = 0.02


class Probe:
    def __init__(self) -> None:
        self.checks: list[tuple[float, float]] = []  # when each was asked and answered, on the monotonic clock

    def longest_wait(self, since: float) -> float:
        """The time before `since` is left out, because the benchmark may have paused the program then."""
        return max(answered - max(asked, since) for asked, answered in self.checks)


@contextlib.asynccontextmanager
async def probing(port: int) -> AsyncIterator[Probe]:
    """The probe has its checks once the block has ended."""
    pipe, probe = asyncio.subprocess.PIPE, Probe()
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", __name__, str(port), stdin=pipe, stdout=pipe)
    assert process.stdin and process.stdout
    try:
        await process.stdout.readline()
        yield probe
    finally:
        process.stdin.close()
        output = await process.stdout.read()
        status = await process.wait()
    if status:
        raise RuntimeError(f"the program on port {port} has stopped answering its health checks")
    probe.checks = json.loads(output)


def _check(connection: HTTPConnection) -> tuple[float, float]:
    asked = time.monotonic()
    connection.request("GET", "/healthz")
    connection.getresponse().read()
    return asked, time.monotonic()


def _check_until_stdin_closes(port: int) -> None:
    connection = HTTPConnection("127.0.0.1", port, timeout=600)
    checks = [_check(connection)]
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], INTERVAL_SECONDS)[0]:
        checks.append(_check(connection))
    print(json.dumps([*checks, _check(connection)]))


if __name__ == "__main__":
    _check_until_stdin_closes(int(sys.argv[1]))
