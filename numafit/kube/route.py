"""Opens the connections to the API server: directly, or through an HTTP or SOCKS proxy."""

import socket
from typing import Any

import aiohttp
from yarl import URL

from numafit.kube.proxies import SOCKS_SCHEMES

SOCKS_PORT = 1080


class Route:
    """Make it inside the event loop."""

    def __init__(self, server: str, proxy_url: str | None) -> None:
        proxy = URL(proxy_url) if proxy_url else None
        self.name = f"{server} through the proxy {proxy.origin()}" if proxy else server  # without a password
        self.errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)  # these mean that no answer came
        self.http_proxy: URL | None = None
        self.connector: aiohttp.TCPConnector
        if proxy and proxy.scheme in SOCKS_SCHEMES:
            import aiohttp_socks as socks  # few clusters need it, and every node's agent would pay for the import

            # As with Go, it is the proxy that resolves the server's name.
            address = (proxy.raw_host or "", proxy.explicit_port or SOCKS_PORT)
            self.connector = socks.ProxyConnector(
                *address, username=proxy.user, password=proxy.password, rdns=True, limit=0
            )
            self.errors += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
        else:
            self.connector, self.http_proxy = aiohttp.TCPConnector(limit=0, socket_factory=_probed_socket), proxy


def _probed_socket(address: tuple[Any, ...]) -> socket.socket:
    """Keep-alive probes end a connection to a dead peer within half a minute."""
    probed = socket.socket(*address[:3])
    probed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 15), (socket.TCP_KEEPINTVL, 5), (socket.TCP_KEEPCNT, 3)):
        probed.setsockopt(socket.IPPROTO_TCP, option, value)
    return probed
