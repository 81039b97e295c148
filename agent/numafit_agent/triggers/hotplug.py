"""Triggers a scan when the kernel announces a change of CPUs, memory, zones or PCI devices."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import Callable

import pyudev

log = logging.getLogger(__name__)

SUBSYSTEMS = ("cpu", "memory", "node", "pci")
_EVENTS_PER_TURN = 64  # a storm, such as hundreds of new VFs, must not hold up the event loop


async def watch_hotplug(on_change: Callable[[], None]) -> None:
    """Call `on_change` after each batch of uevents, until cancelled. Warn and return if they are unavailable."""
    try:
        await _follow(_open_monitor(), on_change)
    except (ImportError, OSError) as error:  # pyudev raises ImportError when libudev is missing
        log.warning("cannot watch for hotplug (%s); hardware changes will show at the next periodic scan", error)


async def _follow(monitor: pyudev.Monitor, on_change: Callable[[], None]) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(monitor.fileno(), readable.set)
    try:
        while await readable.wait():
            readable.clear()
            if _drain(monitor):
                on_change()
    finally:
        loop.remove_reader(monitor.fileno())


def _open_monitor() -> pyudev.Monitor:
    # The default source, udev, is silent in a pod that lacks the host's network and /run/udev.
    monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
    for subsystem in SUBSYSTEMS:
        monitor.filter_by(subsystem)
    monitor.start()
    return monitor


def _drain(monitor: pyudev.Monitor) -> bool:
    """Take the waiting events, and tell whether there were any. Events that were lost count too."""
    changed = False
    for _ in range(_EVENTS_PER_TURN):
        try:
            if monitor.poll(timeout=0) is None:
                break
        except OSError as error:
            # pyudev reports a pending socket error without its number, and leaves it pending.
            number = error.errno or _take_socket_error(monitor)
            if number not in (errno.ENOBUFS, errno.EINVAL):  # an overflow, or an event that libudev cannot parse
                raise
        changed = True
    return changed


def _take_socket_error(monitor: pyudev.Monitor) -> int:
    with socket.socket(fileno=os.dup(monitor.fileno())) as duplicate:
        return duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
