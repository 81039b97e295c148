"""Credentials that are rotated while the client runs, and answers of unusual size."""

import asyncio
import functools
import inspect
import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from kubernetes.config import incluster_config

from numafit.errors import SetupError
from numafit.kube import client, watch
from numafit.kube.client import Api, ApiError
from numafit.kube.credentials import load_credentials
from tests.numafit.kube.stand_ins import Server, write_kubeconfig

VERSION = "client.authentication.k8s.io/v1"


def served(test):
    """Runs an async test, with its `server` listening."""

    @functools.wraps(test)
    def run(**fixtures):
        async def scenario():
            async with fixtures["server"]:
                await test(**fixtures)

        asyncio.run(scenario())

    run.__signature__ = inspect.signature(test)
    return run


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


class Plugin:
    """An exec plugin that prints what it was last told to issue."""

    def __init__(self, folder):
        self._output, self._log = folder / "issued", folder / "runs"
        self.exec = {"apiVersion": VERSION, "command": "sh", "args": ["-c", "echo >> runs; cat issued"]}

    def issue(self, pair=None, hours=None, **status):
        if pair:
            status |= {"clientCertificateData": pair.certificate.read_text(), "clientKeyData": pair.key.read_text()}
        if hours:
            status["expirationTimestamp"] = f"{datetime.now(UTC) + timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"
        self._output.write_text(json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}))

    @property
    def runs(self):
        return self._log.read_text().count("\n")


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@pytest.mark.parametrize("source", ["kubeconfig", "service account"])
@served
async def test_the_next_connection_trusts_a_rotated_authority_file(server, tmp_path, monkeypatch, source):
    authority, kubeconfig = server.pair.certificate, server.kubeconfig()
    if source == "service account":
        kubeconfig, token = None, tmp_path / "token"
        token.write_text("t")
        monkeypatch.delenv("KUBECONFIG", raising=False)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
        monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
        monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    async with Api(kubeconfig, "test") as api:
        await api.request("GET", "/")
        server.rotate()
        with pytest.raises(ApiError, match="certificate verify failed"):
            await api.request("GET", "/")

        server.pair.certificate.replace(authority)

        assert await api.request("GET", "/") == b"{}"


@served
async def test_an_authority_inside_the_kubeconfig_is_read_again_after_a_failed_handshake(server):
    async with Api(server.kubeconfig({"certificate-authority-data": server.pair.data}), "test") as api:
        server.rotate()
        server.kubeconfig({"certificate-authority-data": server.pair.data})
        with pytest.raises(ApiError, match="certificate verify failed"):
            await api.request("GET", "/")

        assert await api.request("GET", "/") == b"{}"


@pytest.mark.parametrize("content", ["", "-----BEGIN CERTIFICATE-----\nMIIB"])
@served
async def test_a_half_written_authority_leaves_the_old_one_in_use(server, caplog, content):
    async with Api(server.kubeconfig(), "test") as api:
        server.pair.certificate.write_text(content)

        assert [await api.request("GET", "/") for _ in range(3)] == [b"{}"] * 3
        assert caplog.text.count("going on with the old credentials") == 1


@served
async def test_rotated_certificate_and_token_files_are_used_without_a_refusal(server, tmp_path):
    old, new, token = server.client_pair("old"), server.client_pair("new"), tmp_path / "token"
    token.write_text("old\n")
    user = {"client-certificate": "old.crt", "client-key": "old.key", "tokenFile": "token"}
    async with Api(server.kubeconfig(**user), "test") as api:
        await api.request("GET", "/")
        token.write_text("newer\n")
        await api.request("GET", "/")
        new.certificate.replace(old.certificate)
        new.key.replace(old.key)
        await api.request("GET", "/")

    assert server.tokens == ["Bearer old", "Bearer newer", "Bearer newer"]
    assert server.certificates == [old.der, old.der, new.der]


@served
async def test_an_exec_plugins_certificate_is_renewed_once_when_it_runs_out(server, plugin, monkeypatch):
    old, new = server.client_pair("old"), server.client_pair("new")
    plugin.issue(old, hours=1)
    async with Api(server.kubeconfig(exec=plugin.exec), "test") as api:
        plugin.issue(new, hours=2)
        await api.request("GET", "/")

        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3590)
        await asyncio.gather(*(api.request("GET", "/") for _ in range(5)))

    assert (server.certificates, plugin.runs) == ([old.der] + [new.der] * 5, 2)


@served
async def test_an_exec_plugin_whose_token_is_already_past_its_time_is_not_run_for_each_request(
    server, plugin, monkeypatch
):
    plugin.issue(token="old", hours=-1)
    async with Api(server.kubeconfig(exec=plugin.exec), "test") as api:
        plugin.issue(token="new", hours=-1)
        for _ in range(3):
            await api.request("GET", "/")

        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 60)
        await api.request("GET", "/")

    assert (server.tokens, plugin.runs) == (["Bearer old"] * 3 + ["Bearer new"], 2)


@pytest.mark.parametrize("fate", ["deleted", "names another server"])
@served
async def test_an_exec_plugins_token_is_renewed_whatever_became_of_the_kubeconfig(server, plugin, monkeypatch, fate):
    plugin.issue(token="old", hours=1)
    kubeconfig = server.kubeconfig(exec=plugin.exec)
    async with Api(kubeconfig, "test") as api:
        plugin.issue(token="new", hours=2)
        if fate == "deleted":
            kubeconfig.unlink()
        else:
            server.kubeconfig({"server": f"https://localhost:{server.port}"}, token="of the other server")

        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3590)
        await api.request("GET", "/")

    assert server.tokens == ["Bearer new"]


@served
async def test_an_exec_plugin_may_issue_both_a_token_and_a_certificate(server, plugin):
    pair = server.client_pair("client")
    plugin.issue(pair, token="t")
    async with Api(server.kubeconfig(exec=plugin.exec), "test") as api:
        await api.request("GET", "/")

    assert (server.tokens, server.certificates) == (["Bearer t"], [pair.der])


@served
async def test_a_401_renews_the_credentials_of_the_context_that_the_program_started_with(server, plugin):
    async def answer(request):
        return web.json_response({}, status=200 if server.tokens[-1] == "Bearer new" else 401)

    server.answer, kubeconfig = answer, server.kubeconfig(exec=plugin.exec)
    plugin.issue(token="old")
    async with Api(kubeconfig, "test") as api:
        plugin.issue(token="new")
        config = json.loads(kubeconfig.read_text()) | {"current-context": "anonymous"}
        config["contexts"].append({"name": "anonymous", "context": {"cluster": "c"}})
        kubeconfig.write_text(json.dumps(config))
        with pytest.raises(ApiError, match="401"):
            await api.request("GET", "/")

        assert await api.request("GET", "/") == b"{}"


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"as-groups": ["admins"]}, "as-groups without the field as"),
        ({"as": "a\nb"}, "as holds a control character"),
        ({"as": "a", "as-groups": "admins"}, "as-groups"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider 'azure'"),
        ({"exec": {"apiVersion": VERSION, "command": "false"}}, "exec plugin false failed"),
        ({"exec": {"apiVersion": VERSION, "command": "./absent"}}, "exec plugin ./absent failed"),
    ],
)
def test_a_user_that_cannot_be_followed_is_refused_by_the_name_of_its_field(tmp_path, user, cause):
    with pytest.raises(SetupError, match=cause):
        load_credentials(write_kubeconfig(tmp_path, {"server": "https://localhost"}, user))


@served
async def test_a_line_of_many_megabytes_arrives_whole_and_one_past_the_limit_is_an_error(server, monkeypatch):
    lines = [b"short", b"x" * (9 << 20), b"", b"last"]

    async def answer(request):
        return web.Response(body=b"\n".join(lines) + b"\n")

    server.answer = answer
    async with Api(server.kubeconfig(), "test") as api:
        assert [line async for batch in api.lines("/", {}, 60) for line in batch] == lines

        monkeypatch.setattr(client, "MAX_LINE_BYTES", 1 << 20, raising=False)
        with pytest.raises(ApiError, match="a line of the answer is larger than 1 MiB"):
            [batch async for batch in api.lines("/", {}, 60)]


@served
async def test_a_watch_whose_headers_never_come_is_given_up(server, monkeypatch):
    monkeypatch.setattr(client, "OPEN_SECONDS", 0.05, raising=False)
    server.answer = lambda request: asyncio.Future()
    async with Api(server.kubeconfig(), "test") as api:
        with pytest.raises(ApiError, match="timed out"):
            await asyncio.wait_for(anext(api.lines("/", {}, 600)), 20)


@served
async def test_large_objects_are_listed_in_smaller_pages_and_the_rest_in_full_ones(server, monkeypatch):
    monkeypatch.setattr(watch, "MAX_PAGE_BYTES", 100_000, raising=False)
    items = ["x" * 200_000, *["y" * 10_000] * 50, *range(3000)]

    async def answer(request):
        start = int(request.query.get("continue", 0))
        end = start + int(request.query["limit"])
        metadata = {"continue": str(end) if end < len(items) else ""}
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    server.answer = answer
    async with Api(server.kubeconfig(), "test") as api:
        pages = [page async for page, _ in watch.pages(api, "/", {})]

    assert [json.loads(bytes(raw)) for page in pages for raw in page] == items
    assert all(len(page) == 1 or sum(map(len, page)) <= 100_000 for page in pages)
    assert max(map(len, pages)) == watch.PAGE_SIZE
