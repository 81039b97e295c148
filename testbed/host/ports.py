"""Reserves loopback ports, so that clusters that start at the same time never pick the same one."""

import socket

# Below the kernel's ephemeral range: no outgoing connection takes a port while its server is down.
CANDIDATES = range(21000, 32000)


class Ports:
    def __init__(self) -> None:
        self._locks: list[socket.socket] = []

    def reserve(self) -> int:
        for port in CANDIDATES:
            # An abstract socket is a lock that all users share, and that ends with its holder.
            lock = socket.socket(socket.AF_UNIX)
            try:
                lock.bind(f"\0numafit-testbed-port-{port}")
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            except OSError:
                lock.close()
                continue
            self._locks.append(lock)
            return port
        raise RuntimeError(f"no port from {CANDIDATES[0]} to {CANDIDATES[-1]} is free on 127.0.0.1")

    def release(self) -> None:
        while self._locks:
            self._locks.pop().close()
