"""Requests to the API server, with bytes in and bytes out."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from numafit.errors import SetupError
from numafit.kube.credentials import Credentials, load_credentials

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

# After these a write may or may not have taken effect.
NO_VERDICT = (
    0,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)

REQUEST_SECONDS = 30.0
_TOKEN_SECONDS = 30.0


class ApiError(Exception):
    """`status` is 0 when no answer came, in which case the request may or may not have taken effect."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @classmethod
    def from_status(cls, body: bytes, status: int = 0, retry_after: str = "") -> "ApiError":
        try:
            details = msgspec.json.decode(body, type=_Status)
        except msgspec.DecodeError:
            details = _Status(message=body[:200].decode(errors="replace").strip())
        status = status or details.code
        seconds = min(int(retry_after), 60) if retry_after.isdecimal() else 0
        return cls(status, f"{details.message or 'no reason given'} (HTTP {status})", seconds)


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


def object_path(collection: str, name: str, namespace: str = "") -> str:
    """The path of one object in a collection such as /api/v1/pods."""
    return f"{collection_path(collection, namespace)}/{quote(name, safe='')}"


def collection_path(collection: str, namespace: str) -> str:
    group, _, plural = collection.rpartition("/")
    return f"{group}/namespaces/{quote(namespace, safe='')}/{plural}" if namespace else collection


def plural_of(path: str) -> str:
    return path.rpartition("/")[2]


def group_of(path: str) -> str:
    return path.split("/")[2] if path.startswith("/apis/") else ""


class Api:
    """Use with `async with`."""

    def __init__(self, kubeconfig: Path | None, user_agent: str, context: str | None = None) -> None:
        self._source, self._user_agent = (kubeconfig, context), user_agent
        self.credentials: Credentials = load_credentials(kubeconfig, context)
        self._authorization: str | None = None
        self._authorized_until = 0.0
        self.answers: Counter[tuple[str, int]] = Counter()  # by method and status, which is 0 for no answer

    async def __aenter__(self) -> "Api":
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_probed_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": self._user_agent, "Accept": JSON},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        params: Mapping[str, str] | None = None,
        timeout: float = REQUEST_SECONDS,
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        async with self._open(method, path, params, data, content_type, timeout) as response:
            return await response.read()

    async def lines(self, path: str, params: Mapping[str, str], timeout: float) -> AsyncGenerator[list[bytes], None]:
        """A streamed answer, in batches of whole lines. The first batch is empty and says that the stream is open."""
        async with self._open("GET", path, params, None, JSON, timeout) as response:
            yield []
            partial = b""
            async for chunk in response.content.iter_any():
                *lines, partial = (partial + chunk).split(b"\n")
                yield lines

    async def authorization(self) -> str | None:
        if time.monotonic() > self._authorized_until:
            try:
                self._authorization = await asyncio.to_thread(self.credentials.authorization)
            except Exception as error:  # a token file or an exec plugin can fail in any way
                raise ApiError(HTTPStatus.UNAUTHORIZED, f"cannot get a token: {error}") from None
            self._authorized_until = time.monotonic() + _TOKEN_SECONDS
        return self._authorization

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, params: Mapping[str, str] | None, data: bytes | None, kind: str, timeout: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self.credentials
        headers = {"Content-Type": kind}
        if authorization := await self.authorization():
            headers["Authorization"] = authorization
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=params,
                data=data,
                headers=headers,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=10),
            ) as response:
                self.answers[method, response.status] += 1
                if response.status == HTTPStatus.UNAUTHORIZED:
                    await self._reload_credentials(credentials)
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    retry_after = response.headers.get("Retry-After", "")
                    raise ApiError.from_status(await response.read(), response.status, retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            self.answers[method, 0] += 1
            raise ApiError(0, f"no answer from {credentials.server}: {str(error) or 'timed out'}") from None

    async def _reload_credentials(self, refused: Credentials) -> None:
        """A kubeconfig's token or certificate may have been replaced on disk. The caller's retry then succeeds."""
        if self.credentials is refused:
            try:
                self.credentials = await asyncio.to_thread(load_credentials, *self._source)
            except SetupError as error:
                raise ApiError(HTTPStatus.UNAUTHORIZED, str(error)) from None
            self._authorized_until = 0


def _probed_socket(address: tuple[Any, ...]) -> socket.socket:
    """A quiet watch cannot tell a dead peer from no news. Keep-alive probes end it within half a minute."""
    probed = socket.socket(*address[:3])
    probed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 15), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 3)):
        probed.setsockopt(socket.IPPROTO_TCP, option, value)
    return probed
