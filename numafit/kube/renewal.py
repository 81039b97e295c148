"""Keeps a client's credentials current while tokens, certificates and the cluster's authority are rotated."""

import asyncio
import logging
import time
from functools import partial
from pathlib import Path

from numafit.errors import SetupError
from numafit.kube.credentials import Credentials, load_credentials

TOKEN_SECONDS = 30.0  # between looks at a token that the kubernetes package refreshes
RETRY_SECONDS = 5.0  # after a renewal that failed

log = logging.getLogger(__name__)


class Renewal:
    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig
        self.credentials = load_credentials(kubeconfig, context)
        self._authorization: str | None = None
        self._authorized_until = self._retry_at = 0.0
        self._loading: asyncio.Task[str] | None = None

    async def authorization(self) -> str | None:
        """Renews what is outdated first. Raises SetupError if there is a token and it cannot be had."""
        if time.monotonic() >= self._retry_at and self.credentials.is_outdated():
            await self.renew(self.credentials, reissue=self.credentials.is_running_out())
        if time.monotonic() <= self._authorized_until:
            return self._authorization
        credentials = self.credentials
        try:
            authorization = await asyncio.to_thread(credentials.authorization)
        except Exception as error:  # a token file or an identity provider can fail in any way
            raise SetupError(f"cannot get a token: {error}") from None
        if credentials is self.credentials:
            self._authorization, self._authorized_until = authorization, time.monotonic() + TOKEN_SECONDS
        return authorization

    async def renew(self, used: Credentials, reissue: bool = False) -> str:
        """Returns why it failed, in which case the old credentials stay. Concurrent requests share one load."""
        if used is not self.credentials:
            return ""
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load(reissue))
        return await asyncio.shield(self._loading)

    async def _load(self, reissue: bool) -> str:
        """`kubectl config use-context` must not move a running program to another cluster, so the context stays."""
        old = self.credentials
        load = old.reissued if reissue else partial(load_credentials, self._kubeconfig, old.context)
        try:
            new = await asyncio.to_thread(load)
            if (new.server, new.proxy) != (old.server, old.proxy):
                raise SetupError("the kubeconfig now names another server or proxy: start this program again to use it")
        except SetupError as error:
            if time.monotonic() >= self._retry_at:
                log.warning("going on with the old credentials: %s", error)
                self._retry_at = time.monotonic() + RETRY_SECONDS
            return str(error)
        self.credentials, self._authorized_until, self._retry_at = new, 0.0, 0.0
        return ""
