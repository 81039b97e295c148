"""Follows a collection: list it, watch from there, resume after a break, and list again when history is gone."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing
from http import HTTPStatus
from typing import Generic, Protocol, TypeVar

import msgspec

from numafit.backoff import Backoff
from numafit.kube.client import Api, ApiError, plural_of
from numafit.kube.objects import Fields, Metadata, Object

PAGE_SIZE = 500
CATCH_UP_SECONDS = 0.25  # for a resumed watch to deliver what it missed, or to say that it cannot

log = logging.getLogger(__name__)


class _Identity(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class _Identified(Protocol):
    @property
    def metadata(self) -> _Identity: ...


T = TypeVar("T", bound=_Identified)


class _ListMetadata(Fields, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_EVENT, _OBJECT = msgspec.json.Decoder(_Event), msgspec.json.Decoder(Object)


async def pages(api: Api, path: str, params: Mapping[str, str]) -> AsyncIterator[tuple[list[msgspec.Raw], str]]:
    """A collection's undecoded objects, a page at a time, with the version of the whole."""
    query = {**params, "limit": str(PAGE_SIZE)}
    reply = asyncio.create_task(api.request("GET", path, params=query, timeout=120))
    try:
        while True:
            page = msgspec.json.decode(await reply, type=_Page)
            if token := page.metadata.next_page:  # the server prepares the next page while we take in this one
                query = {key: value for key, value in query.items() if key != "resourceVersion"} | {"continue": token}
                reply = asyncio.create_task(api.request("GET", path, params=query, timeout=120))
                await asyncio.sleep(0)
            yield page.items or [], page.metadata.resource_version
            if not token:
                return
    finally:
        reply.cancel()


class Watch(Generic[T]):
    """Tells its owner of each change, and keeps nothing but versions itself.

    An object that is replaced under its name is dropped before its successor is put. One that cannot be decoded goes
    to `malformed`, or is dropped if there is none.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        put: Callable[[T], None],
        drop: Callable[[str], None],
        *,
        malformed: Callable[[Metadata, str], None] | None = None,
        on_status: Callable[[], None] = lambda: None,
        field_selector: str = "",
        from_cache: bool = False,
    ) -> None:
        """`from_cache` spares etcd the first list, which matters when every node's agent starts at once."""
        self._api, self._path, self._decoder = api, path, msgspec.json.Decoder(kind)
        self._put, self._drop, self._malformed, self._on_status = put, drop, malformed, on_status
        self._params = {"fieldSelector": field_selector} if field_selector else {}
        self._first_list = {"resourceVersion": "0"} if from_cache else {}
        self._known: dict[str, tuple[str, str]] = {}  # UID and version, by key
        self._version = ""
        self._backoff = Backoff(0.2, 5)
        self.name = plural_of(path)
        self.served = True  # False while its CRD is missing
        self.problem = f"{self.name} have not been listed yet"  # empty while the watch is current

    async def run(self) -> None:
        while True:
            try:
                if not self._version:
                    await self.list()
                await self._follow()
                await asyncio.sleep(0.05)  # a server that ends each watch at once must not make us spin
            except (ApiError, msgspec.DecodeError) as error:
                await asyncio.sleep(self._recover(error))

    async def list(self) -> None:
        seen: set[str] = set()
        version = ""
        async for items, version in pages(self._api, self._path, self._params | self._first_list):  # noqa: B007
            seen.update(self._apply(raw).key for raw in items)
        for key in self._known.keys() - seen:
            self._forget(key)
        self._version, self._first_list, self.served = version, {}, True
        self._set_problem("")

    async def _follow(self) -> None:
        seconds = random.randint(240, 480)
        watch = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        params = self._params | watch | {"resourceVersion": self._version}
        caught_up = None
        try:
            async with aclosing(self._api.lines(self._path, params, seconds + 30)) as batches:
                async for lines in batches:
                    if self.problem and not caught_up:
                        caught_up = asyncio.get_running_loop().call_later(CATCH_UP_SECONDS, self._set_problem, "")
                    for event in map(_EVENT.decode, lines):
                        self._take(event)
                    await asyncio.sleep(0)  # buffered data never blocks, and a flood must not starve the other tasks
        finally:
            if caught_up:
                caught_up.cancel()

    def _take(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise ApiError.from_status(bytes(event.object))
        if event.type in ("ADDED", "MODIFIED"):
            metadata = self._apply(event.object)
        else:
            metadata = _OBJECT.decode(event.object).metadata
            if event.type == "DELETED":
                self._forget(metadata.key)
        self._version = metadata.resource_version
        self._backoff.reset()

    def _recover(self, error: Exception) -> float:
        status, retry_after = (error.status, error.retry_after) if isinstance(error, ApiError) else (None, 0)
        if status in (None, HTTPStatus.GONE, HTTPStatus.NOT_FOUND, HTTPStatus.GATEWAY_TIMEOUT):
            self._version = ""
        if status == HTTPStatus.NOT_FOUND:
            for key in list(self._known):
                self._forget(key)
            self.served = False
            self._set_problem(f"the cluster does not serve {self.name}: apply the CRDs in manifests/crds")
        elif status == HTTPStatus.GONE:
            self._set_problem(f"listing {self.name} again: the watch's history has gone", logging.INFO)
        else:
            self._set_problem(f"cannot watch {self.name}: {error}")
        return max(retry_after, self._backoff.delay())

    def _apply(self, raw: msgspec.Raw) -> _Identity:
        try:
            decoded = self._decoder.decode(raw)
        except msgspec.ValidationError as error:
            metadata = _OBJECT.decode(raw).metadata
            log.warning("cannot read %s %s: %s", self.name, metadata.key, error)
            if self._malformed is None:
                self._forget(metadata.key)
            elif self._is_news(metadata):
                self._malformed(metadata, str(error))
            return metadata
        if self._is_news(decoded.metadata):
            try:
                self._put(decoded)
            except Exception:
                log.exception("skipping %s %s", self.name, decoded.metadata.key)
        return decoded.metadata

    def _is_news(self, metadata: _Identity) -> bool:
        key, now = metadata.key, (metadata.uid, metadata.resource_version)
        before = self._known.get(key)
        if before and before[0] != metadata.uid:
            self._forget(key)
        self._known[key] = now
        return before != now

    def _forget(self, key: str) -> None:
        if self._known.pop(key, None):
            try:
                self._drop(key)
            except Exception:
                log.exception("skipping the removal of %s %s", self.name, key)

    def _set_problem(self, problem: str, level: int = logging.WARNING) -> None:
        if problem != self.problem:
            self.problem = problem
            if problem:
                log.log(level, "%s", problem)
            self._on_status()
