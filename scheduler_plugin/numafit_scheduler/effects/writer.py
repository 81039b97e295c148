"""Every request that the scheduler makes apart from its watches, paced as the API server and the user ask."""

import asyncio
import copy
import time
from collections.abc import Callable
from http import HTTPStatus

from numafit.kube.client import JSON, Api, ApiError, UnknownPath

LEASE_POLL_SECONDS = 0.05


class Writer:
    def __init__(self, api: Api, qps: float = 0, burst: int = 0, may_write: Callable[[], bool] = lambda: True) -> None:
        """With no `qps` only the API server's own limits apply. A request waits for as long as it may not write."""
        self._api, self._may_write = api, may_write
        self._interval = 1 / qps if qps > 0 else 0.0
        self._allowance = self._interval * max(0, burst - 1)
        self._next_turn = self._paused_until = 0.0

    def another(self) -> "Writer":
        """One with the same limits and its own account of them, for writes that must never hold up a bind."""
        return copy.copy(self)

    async def request(self, method: str, path: str, body: object = None, content_type: str = JSON) -> bytes:
        """A request that is throttled has had no effect, so it is sent again, and all others pause with it."""
        while True:
            await self._wait_turn()
            while not self._may_write():  # noqa: ASYNC110
                await asyncio.sleep(LEASE_POLL_SECONDS)
            try:
                return await self._api.request(method, path, body, content_type=content_type)
            except UnknownPath as error:  # our callers would take a 404 to mean that the object has been deleted
                raise ApiError(HTTPStatus.BAD_GATEWAY, str(error)) from None
            except ApiError as error:
                if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                self._paused_until = max(self._paused_until, time.monotonic() + (error.retry_after or 1))

    async def _wait_turn(self) -> None:
        turn = max(self._next_turn, time.monotonic() - self._allowance)
        self._next_turn = turn + self._interval
        while (delay := max(turn, self._paused_until) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(delay)
