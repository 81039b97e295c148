"""Chooses the proxy for the API server by client-go's rules, which differ from those of Python's own libraries."""

import contextlib
import os
from ipaddress import ip_address, ip_network

from yarl import URL

SOCKS_SCHEMES = ("socks5", "socks5h")


def choose_proxy(server: str, proxy_url: str | None) -> URL | None:
    """The kubeconfig's `proxy-url` always applies. Raises ValueError for a proxy that cannot be used."""
    if proxy_url:
        return _checked(proxy_url, "proxy-url")
    address = URL(server)
    variable = f"{address.scheme.upper()}_PROXY"
    proxy = _from_environment(variable)
    if not proxy or _is_exempt(address, _from_environment("NO_PROXY")):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", f"${variable}")


def _from_environment(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _checked(text: str, source: str) -> URL:
    """The message leaves the address out, because it may hold a password."""
    with contextlib.suppress(ValueError):
        proxy = URL(text)
        if proxy.host and proxy.scheme in ("http", "https", *SOCKS_SCHEMES):
            return proxy
    raise ValueError(f"{source} is not a URL that starts with http://, https:// or socks5://")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    """Names are never resolved, so a range of addresses covers only a server that is given by its address."""
    host = server.raw_host or ""
    try:
        address = ip_address(host)
    except ValueError:
        address = None
    if host == "localhost" or (address and address.is_loopback):
        return True
    for entry in (each.strip() for each in no_proxy.lower().split(",")):
        if entry == "*":
            return True
        name, port = _split_port(entry)
        if not name or port not in ("", str(server.port)):
            continue
        if address:
            with contextlib.suppress(ValueError):
                if address in ip_network(name, strict=False):
                    return True
        elif name.startswith((".", "*.")):
            if host.endswith(name.removeprefix("*")):
                return True
        elif host == name or host.endswith(f".{name}"):
            return True
    return False


def _split_port(entry: str) -> tuple[str, str]:
    if entry.count(":") == 1 or "]:" in entry:
        name, _, port = entry.rpartition(":")
        return name.strip("[]"), port
    return entry, ""
