"""Where the devices of some DRA drivers are, by this node's ResourceSlices."""

import logging
import math
from collections.abc import Container, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from numafit.kube.dra import Location, ResourceSlice, locate
from numafit.kube.objects import Fields

# A kubelet that starts deletes its node's slices, and it refuses a waiting pod whose tokens have gone with them.
LINGER_SECONDS = 120

PoolKey = tuple[str, str]  # the driver, and the pool's name

log = logging.getLogger(__name__)


class _Pool(Fields, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _Device(Fields, frozen=True):
    attributes: dict[str, Any] | None = None


class _Spec(Fields, frozen=True):
    driver: str
    pool: _Pool
    devices: tuple[_Device, ...] | None = None


class _Slice(Struct, frozen=True):
    driver: str
    pool: _Pool
    devices: list[Location]


class DraPools:
    """A pool that was complete, and is now being rewritten or has gone, keeps its devices for a while."""

    def __init__(self, drivers: Container[str], zone_attributes: tuple[str, ...] = ()) -> None:
        self._drivers, self._zone_attributes = drivers, zone_attributes
        self._slices: dict[str, _Slice] = {}
        self._last_complete: dict[PoolKey, list[Location]] = {}
        self._deadlines: dict[PoolKey, float] = {}

    @property
    def next_deadline(self) -> float:
        """When `devices` will change, even if no slice does."""
        return min(self._deadlines.values(), default=math.inf)

    def put(self, slice_: ResourceSlice) -> None:
        self.drop(slice_.metadata.key)
        try:
            spec = msgspec.convert(slice_.spec, _Spec)
        except msgspec.ValidationError as error:
            log.warning("cannot read the ResourceSlice %s: %s", slice_.metadata.key, error)
            return
        if spec.driver in self._drivers:
            devices = [locate(spec.driver, d.attributes or {}, self._zone_attributes) for d in spec.devices or ()]
            self._slices[slice_.metadata.key] = _Slice(spec.driver, spec.pool, devices)

    def drop(self, key: str) -> None:
        self._slices.pop(key, None)

    def devices(self, now: float) -> dict[str, list[Location]]:
        """By driver."""
        pools: dict[PoolKey, list[_Slice]] = {key: [] for key in self._last_complete}
        for slice_ in self._slices.values():
            pools.setdefault((slice_.driver, slice_.pool.name), []).append(slice_)
        devices: dict[str, list[Location]] = {}
        for key, slices in pools.items():
            devices.setdefault(key[0], []).extend(self._devices_of(key, slices, now))
        return devices

    def _devices_of(self, key: PoolKey, slices: Sequence[_Slice], now: float) -> list[Location]:
        generation = max((slice_.pool.generation for slice_ in slices), default=0)
        newest = [slice_ for slice_ in slices if slice_.pool.generation == generation]
        devices = [device for slice_ in newest for device in slice_.devices]
        if newest and len(newest) >= newest[0].pool.resource_slice_count:
            self._last_complete[key] = devices
        elif key in self._last_complete:
            if now < self._deadlines.setdefault(key, now + LINGER_SECONDS):
                return self._last_complete[key]
            del self._last_complete[key]
        self._deadlines.pop(key, None)
        return devices  # even of an incomplete pool, since the rest of it may be on other nodes
