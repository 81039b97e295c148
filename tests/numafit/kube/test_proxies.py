"""Which proxy is chosen, as Go's net/http and client-go choose it, and requests through each kind."""

import asyncio

import pytest
import uvloop

from numafit.errors import SetupError
from numafit.kube.client import Api, ApiError
from numafit.kube.credentials import load_credentials
from tests.numafit.kube.stand_ins import Server, Tunnel, write_kubeconfig

PROXY = "http://proxy.test:3128"


@pytest.fixture
def proxy_for(tmp_path, monkeypatch):
    """Only reads a kubeconfig: no connection is made."""

    def choose(server, cluster=None, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return load_credentials(write_kubeconfig(tmp_path, {"server": server} | (cluster or {}))).proxy

    return choose


@pytest.mark.parametrize(
    ("host", "covered_by", "not_covered_by"),
    [
        (
            "api.corp.test:6443",
            ["*", "corp.test", ".corp.test", "*.corp.test", "x, API.Corp.Test ,y", "corp.test:6443"],
            ["", "orp.test", ".api.corp.test", "corp.test:443", "0.0.0.0/0", ":6443", "api.*"],
        ),
        (
            "192.0.2.1",
            ["192.0.2.1", "192.0.2.1:443", "192.0.2.0/24", "junk/99,192.0.2.77/24"],
            ["192.0.2.128/25", "192.0.2.1:6443", "192.0.2.10", "::/0"],
        ),
        ("[2001:db8::1]:6443", ["2001:db8::/32", "2001:db8:0::1", "[2001:db8::1]:6443"], ["[2001:db8::1]:1", "::2"]),
        ("localhost:6443", [""], []),
        ("127.0.0.2", [""], []),
        ("[::1]", [""], []),
    ],
)
def test_no_proxy_covers_the_server_by_name_address_or_range(proxy_for, host, covered_by, not_covered_by):
    chosen = {
        entry: proxy_for(f"https://{host}", HTTPS_PROXY=PROXY, NO_PROXY=entry) for entry in covered_by + not_covered_by
    }

    assert chosen == dict.fromkeys(covered_by) | dict.fromkeys(not_covered_by, PROXY)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"https_proxy": "proxy.test:3128"}, PROXY),
        ({"HTTPS_PROXY": PROXY, "https_proxy": "http://other.test"}, PROXY),
        ({"HTTPS_PROXY": PROXY, "no_proxy": "api.test"}, None),
        ({"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
    ],
)
def test_the_variables_are_read_as_go_reads_them(proxy_for, environment, expected):
    assert proxy_for("https://api.test", **environment) == expected


def test_the_kubeconfigs_proxy_applies_whatever_the_environment_says(proxy_for):
    assert proxy_for("https://localhost", {"proxy-url": PROXY}, HTTPS_PROXY="http://other.test", NO_PROXY="*") == PROXY


@pytest.mark.parametrize(
    ("cluster", "field"),
    [
        ({"proxy-url": "ftp://me:secret@proxy.test"}, "proxy-url"),
        ({"proxy-url": "http://me:secret@proxy.test:port"}, "proxy-url"),
        ({"proxy-url": "socks5://proxy.test", "tls-server-name": "other.test"}, "tls-server-name"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_refused_by_the_name_of_its_field(proxy_for, cluster, field):
    with pytest.raises(SetupError, match=field) as refusal:
        proxy_for("https://api.test", cluster)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_requests_and_watches_pass_through_a_proxy_whose_refusal_keeps_its_password_secret(tmp_path, scheme, run):
    async def scenario():
        async with Server(tmp_path) as server, Tunnel(server, scheme) as tunnel:
            cluster = {"server": f"https://localhost:{server.port}"}
            cluster["proxy-url"] = f"{scheme}://me:se%40cret@{tunnel.address}"
            async with Api(server.kubeconfig(cluster, token="t"), "test") as api:
                assert await api.request("GET", "/") == b"{}"
                assert [lines async for lines in api.lines("/", {}, 60)] == [[], []]
                assert (tunnel.hosts, tunnel.logins) == (["localhost"] * 2, ["me:se@cret"] * 2)

                tunnel.refuses = True
                with pytest.raises(ApiError, match=f"through the proxy {scheme}://{tunnel.address}") as refusal:
                    await api.request("GET", "/")
                assert (refusal.value.status, "cret" in str(refusal.value)) == (0, False)

    run(scenario())
