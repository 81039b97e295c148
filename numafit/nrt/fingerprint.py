"""The digest of a node's pod names by which scheduler-plugins, RTE and NFD tell whether a report is current."""

import struct
from collections.abc import Container, Iterable
from enum import StrEnum

from msgspec import Struct
from xxhash import xxh64_hexdigest, xxh64_intdigest

from numafit.demand import Demand, Role


class Method(StrEnum):
    ALL = "all"
    EXCLUSIVE = "with-exclusive-resources"


class Fingerprint(Struct, frozen=True):
    value: str
    method: Method


def digest(pods: Iterable[tuple[str, str]]) -> str:
    """Of (namespace, name) pairs, in any order."""
    hashes = sorted(xxh64_intdigest(name.encode(), xxh64_intdigest(namespace.encode())) for namespace, name in pods)
    return "pfp0v001" + xxh64_hexdigest(struct.pack(f"<{len(hashes)}Q", *hashes))


def is_exclusive(demand: Demand, devices: Container[str]) -> bool:
    """Whether scheduler-plugins counts the pod under `with-exclusive-resources`. It judges by the spec alone."""
    return any(
        request.memory or any(count and resource in devices for resource, count in request.devices)
        for request in demand.containers
        if request.role is not Role.INIT
    )
