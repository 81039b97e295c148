"""The hotplug watch, against the real kernel and libudev.

Each scenario runs in a child with a network namespace of its own. The kernel relays the uevents made up there to that
namespace alone, so no hardware changes and nothing else on the machine hears of them.
"""

import asyncio
import ctypes
import ctypes.util
import errno
import os
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import pyudev

from numafit_agent.triggers import hotplug

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
NETLINK_KOBJECT_UEVENT, NLMSG_MIN_TYPE, NLM_F_REQUEST = 15, 16, 1
NO_NAMESPACES = 77


def announce(subsystem):
    path = f"/devices/made-up/{subsystem}0"
    body = f"add@{path}\0ACTION=add\0DEVPATH={path}\0SUBSYSTEM={subsystem}\0".encode()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_KOBJECT_UEVENT) as kernel:
        kernel.sendto(struct.pack("IHHII", 16 + len(body), NLMSG_MIN_TYPE, NLM_F_REQUEST, 0, 0) + body, (0, 0))


async def noticed(changes):
    """Whether there was a change by the time the watch has taken all events. The kernel queues them synchronously."""
    for _ in range(200):
        await asyncio.sleep(0)
    changed = bool(changes)
    changes.clear()
    return changed


async def only_hardware_events_are_changes(changes, monitor):
    for subsystem in ("cpu", "memory", "node", "pci"):
        announce(subsystem)
        assert await noticed(changes), subsystem
    announce("net")
    assert not await noticed(changes)
    assert threading.active_count() == 1


async def an_overflow_is_a_change_and_the_watch_goes_on(changes, monitor):
    with socket.socket(fileno=os.dup(monitor.fileno())) as duplicate:
        duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    for _ in range(100):
        announce("net")  # no change in itself, but a CPU's event could have been lost among them
    assert await noticed(changes)
    assert not await noticed(changes)
    announce("cpu")
    assert await noticed(changes)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (only_hardware_events_are_changes, an_overflow_is_a_change_and_the_watch_goes_on)
}


async def play(scenario):
    changes, monitor = [], hotplug._open_monitor()
    hotplug._open_monitor = lambda: monitor
    watch = asyncio.create_task(hotplug.watch_hotplug(lambda: changes.append(True)))
    await noticed(changes)
    await scenario(changes, monitor)
    watch.cancel()
    await asyncio.wait([watch])
    assert watch.cancelled()
    assert not asyncio.get_running_loop().remove_reader(monitor.fileno())


@pytest.mark.skipif(not ctypes.util.find_library("udev"), reason="libudev is not installed")
@pytest.mark.parametrize("name", SCENARIOS)
def test_with_kernel_uevents(name):
    child = subprocess.run([sys.executable, __file__, name], capture_output=True, text=True, check=False)
    if child.returncode == NO_NAMESPACES:
        pytest.skip("user namespaces are forbidden here")
    assert (child.returncode, child.stderr) == (0, "")


@pytest.mark.parametrize("error", [ImportError("No library named udev"), OSError(errno.EACCES, "Permission denied")])
def test_without_libudev_or_netlink_it_warns_once_and_returns(monkeypatch, caplog, error):
    def refuse():
        raise error

    monkeypatch.setattr(pyudev, "Context", refuse)
    asyncio.run(hotplug.watch_hotplug(lambda: pytest.fail("nothing changed")))
    (message,) = caplog.messages
    assert str(error) in message


def enter_own_network():
    user = os.getuid()
    if ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        sys.exit(NO_NAMESPACES)
    try:
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    except PermissionError:
        sys.exit(NO_NAMESPACES)


if __name__ == "__main__":
    enter_own_network()
    asyncio.run(play(SCENARIOS[sys.argv[1]]))
