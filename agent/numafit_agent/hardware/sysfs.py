"""The machine's zones and CPU layout, read from sysfs by the C scanner. Sets of CPUs are bit masks."""

import os
import struct
from pathlib import Path
from typing import Any

import msgspec
import psutil

from numafit_agent._sysfs import ffi, lib


class HardwareError(Exception):
    """sysfs could not be read. The message names the file and the cause."""


class HardwareZone(msgspec.Struct, frozen=True):
    id: int
    cpus: int  # online only
    memory: int  # bytes, hugepages included
    hugepages: tuple[tuple[int, int], ...]  # (page size in bytes, count), ascending
    distances: tuple[tuple[int, int], ...]  # (zone id, distance) for every zone, or empty when the kernel does not say


class Hardware(msgspec.Struct, frozen=True):
    """Every online CPU is in one zone, one core and one socket. A CPU may be in no cache."""

    zones: tuple[HardwareZone, ...]  # by id
    cores: tuple[int, ...]  # SMT siblings, by lowest CPU
    sockets: tuple[int, ...]  # by package id
    caches: tuple[int, ...]  # CPUs that share an L3, by cache id and then by lowest CPU


def scan(sysfs: Path) -> Hardware:
    """Read the machine whose /sys is mounted at `sysfs`."""
    raw = ffi.new("nf_hardware *")
    error = ffi.new("nf_error *")
    try:
        if not lib.nf_scan(os.fsencode(sysfs), raw, error):
            cause = os.strerror(error.number) if error.number else os.fsdecode(ffi.string(error.cause))
            raise HardwareError(f"{sysfs / os.fsdecode(ffi.string(error.path))}: {cause}")
        return Hardware(_zones(raw), tuple(_masks(raw.cores, raw.mask_words)), _sockets(raw), _caches(raw))
    finally:
        lib.nf_release(raw)


def _masks(groups: Any, words: int) -> list[int]:
    size = words * 8
    masks = struct.unpack(f"{size}s" * groups.count, ffi.buffer(groups.masks, groups.count * size)[:])
    return [int.from_bytes(mask, "little") for mask in masks]


def _with_ids(groups: Any, words: int) -> list[tuple[int, int]]:
    return list(zip(ffi.unpack(groups.ids, groups.count), _masks(groups, words), strict=True))


def _zones(raw: Any) -> tuple[HardwareZone, ...]:
    cpus = dict(_with_ids(raw.zone_cpus, raw.mask_words))
    return tuple(
        HardwareZone(
            id=id_,
            cpus=cpus[id_],
            memory=zone.memory_kib * 1024 if raw.numa else _machine_memory(),
            hugepages=tuple(sorted((p.size_kib * 1024, p.count) for p in zone.hugepages[0 : zone.page_size_count])),
            distances=tuple(zip(cpus, ffi.unpack(zone.distances, len(cpus)), strict=True)) if zone.distances else (),
        )
        for id_, zone in zip(cpus, raw.zones[0 : len(cpus)], strict=True)
    )


def _machine_memory() -> int:
    try:
        return psutil.virtual_memory().total
    except OSError as error:
        raise HardwareError(f"{error.filename}: {error.strerror}") from error


def _sockets(raw: Any) -> tuple[int, ...]:
    """The kubelet knows a socket by its id alone, so packages that share one, even -1, are one socket."""
    sockets: dict[int, int] = {}
    for id_, cpus in sorted(_with_ids(raw.sockets, raw.mask_words)):
        sockets[id_] = sockets.get(id_, 0) | cpus
    return tuple(sockets.values())


def _caches(raw: Any) -> tuple[int, ...]:
    return tuple(cpus for _, cpus in sorted(_with_ids(raw.caches, raw.mask_words), key=lambda cache: cache[0]))
