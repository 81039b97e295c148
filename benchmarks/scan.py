"""Times the C sysfs scanner and the Python reference, side by side, on a generated 512-CPU machine."""

import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from native import reference
from numafit_agent.hardware.sysfs import Hardware, scan
from tests.agent.sysfs_trees import GIB, Machine, Zone

CORES = 256  # of two threads, numbered as on x86: all the first threads, then all the second
ROUNDS = 200
TARGET = 5


def _groups(count: int) -> dict[int, str]:
    size = CORES // count
    starts = range(0, CORES, size)
    return {id_: f"{at}-{at + size - 1},{CORES + at}-{CORES + at + size - 1}" for id_, at in enumerate(starts)}


def _machine() -> Machine:
    return Machine(
        zones={id_: Zone(cpus, 192 * GIB, {2 << 20: 1024, GIB: 8}) for id_, cpus in _groups(8).items()},
        cores=[f"{core},{CORES + core}" for core in range(CORES)],
        sockets=_groups(2),
        caches=_groups(32),
    )


def _milliseconds(scanner: Callable[[Path], Hardware], sysfs: Path) -> float:
    start = time.perf_counter()
    scanner(sysfs)
    return (time.perf_counter() - start) * 1000


def _kernel_share(sysfs: Path) -> float:
    """Of the C scanner's time. It is spent on opening, reading and closing files, which no parser can speed up."""
    before = resource.getrusage(resource.RUSAGE_SELF)
    for _ in range(5 * ROUNDS):
        scan(sysfs)
    after = resource.getrusage(resource.RUSAGE_SELF)
    kernel, user = after.ru_stime - before.ru_stime, after.ru_utime - before.ru_utime
    return kernel / (kernel + user)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sysfs = _machine().write(Path(folder))
        if scan(sysfs) != reference.scan(sysfs):
            raise SystemExit("the C scanner and the reference disagree, so their times cannot be compared")
        # In turns, so that other load on the machine weighs on both alike.
        rounds = [(_milliseconds(scan, sysfs), _milliseconds(reference.scan, sysfs)) for _ in range(ROUNDS)]
        share = _kernel_share(sysfs)
    native, python = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"sysfs scan of {2 * CORES} CPUs, 8 zones, 2 sockets and 32 L3 caches (median of {ROUNDS})")
    print(f"  C scanner         {native:6.2f} ms, {share:.0%} of it in the kernel")
    print(f"  Python reference  {python:6.2f} ms")
    print(f"  ratio             {python / native:6.1f}x (target: at least {TARGET}x)")


if __name__ == "__main__":
    main()
