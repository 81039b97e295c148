"""Leader election on a Lease, by client-go's rules. The kubernetes package's elector cannot fence a bind."""

import asyncio
import logging
import socket
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from math import ceil, inf
from typing import Any

import msgspec

from numafit.errors import SetupError
from numafit.kube.client import Api, ApiError, UnknownPath, collection_path, object_path
from numafit.kube.objects import LEASES_PATH
from numafit.kube.salvage import decode_object
from numafit.options import duration
from numafit_scheduler.config import LeaderElection

log = logging.getLogger(__name__)


class Elector:
    """Other replicas' clocks are never trusted: a lease has run out when we have seen it unchanged for its duration."""

    def __init__(self, api: Api, settings: LeaderElection) -> None:
        self._api, self.name, self._namespace = api, settings.resource_name, settings.resource_namespace
        self._path = object_path(LEASES_PATH, self.name, self._namespace)
        self._duration, self._renew_deadline = duration(settings.lease_duration), duration(settings.renew_deadline)
        self._retry_period = duration(settings.retry_period)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._seen: object = None
        self._free_at = self._leads_until = -inf
        self._has_led = False
        self._problem = ""

    def is_leading(self) -> bool:
        return time.monotonic() < self._leads_until

    async def acquire(self, is_ready: Callable[[], bool]) -> None:
        while not (is_ready() and await self._claim(self._duration)):  # noqa: ASYNC110
            await asyncio.sleep(self._retry_period)
        self._has_led = True
        log.info("leading", extra={"identity": self._identity})

    async def hold(self) -> None:
        """A lease that ran out and that nobody took is renewed, since no other replica can have bound anything."""
        while True:
            await asyncio.sleep(self._retry_period)
            await self._claim(self._duration)

    async def release(self) -> None:
        """Leaves a second on the lease, in which the standby's watch delivers our last binds."""
        if self.is_leading():
            await self._claim(1)
            self._leads_until = -inf

    async def _claim(self, seconds: float) -> bool:
        started = time.monotonic()
        try:
            lease = await self._read()
            spec = (lease or {}).get("spec", {})
            if not self._may_take(spec, started):
                return False
            await self._write(lease, spec, seconds)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT and str(error) != self._problem:
                log.warning("cannot use the lease %s/%s: %s", self._namespace, self.name, error)
            self._problem = str(error)
            return False
        self._leads_until, self._problem = started + self._renew_deadline, ""
        return True

    def _may_take(self, spec: dict[str, Any], now: float) -> bool:
        """Ends the program if the lease has passed on. A restart is the surest way to drop every plan under way."""
        holder = spec.get("holderIdentity")
        if holder == self._identity:
            return True
        if self._has_led:
            self._leads_until = -inf
            cause = f"{holder} holds it" if holder else "it was deleted or cleared"
            raise SetupError(f"lost the lease {self._namespace}/{self.name}: {cause}")
        if spec != self._seen:
            self._seen = spec
            if holder:  # if the lease is then deleted, its holder still has this long to notice
                self._free_at = time.monotonic() + spec.get("leaseDurationSeconds", 0)
        return now >= self._free_at

    async def _read(self) -> dict[str, Any] | None:
        try:
            lease = decode_object(await self._request("GET", self._path), dict[str, Any])
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and not isinstance(error, UnknownPath):
                return None
            raise
        except msgspec.DecodeError:
            lease = {}
        if lease.get("kind") != "Lease":  # a proxy's own page must not pass for a lease that nobody holds
            raise ApiError(HTTPStatus.BAD_GATEWAY, "the answer is not a Lease")
        return lease

    async def _write(self, lease: dict[str, Any] | None, spec: dict[str, Any], seconds: float) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.get("holderIdentity") != self._identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + bool(lease)}
        spec = spec | {"holderIdentity": self._identity, "renewTime": now, "leaseDurationSeconds": ceil(seconds)}
        if lease:
            await self._request("PUT", self._path, lease | {"spec": spec})
        else:
            lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.name}}
            await self._request("POST", collection_path(LEASES_PATH, self._namespace), lease | {"spec": spec})

    async def _request(self, method: str, path: str, body: object = None) -> bytes:
        return await self._api.request(method, path, body, timeout=self._renew_deadline / 2)
