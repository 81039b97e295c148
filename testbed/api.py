"""A small, blocking Kubernetes API client that shares no code with the programs under test."""

import contextlib
import json
import select
import socket
import ssl
import threading
import weakref
from collections.abc import Iterator
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

from testbed.waiting import wait_for

Object = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"


class ApiError(Exception):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"HTTP {status}: {body}")
        self.status = status


def _pods(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def _hung_up(connection: HTTPSConnection) -> bool:
    """An idle connection has something to read only when the server has closed it."""
    if connection.sock is None:
        return False
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


def _events(response: HTTPResponse) -> Iterator[tuple[str, Object]]:
    for line in response:
        event = json.loads(line)
        if event["type"] == "ERROR":
            raise ApiError(event["object"]["code"], event["object"]["message"])
        yield event["type"], event["object"]


class Api:
    def __init__(self, port: int, token: str, ca: Path) -> None:
        self.token = token
        self._port = port
        self._tls = ssl.create_default_context(cafile=ca)
        self._connections: weakref.WeakKeyDictionary[threading.Thread, HTTPSConnection] = weakref.WeakKeyDictionary()

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()

    def request(self, method: str, path: str, body: Any = None, content_type: str | None = None) -> Any:
        """One call on this thread's kept-alive connection.

        PATCH is a strategic merge patch by default, which custom resources refuse: pass MERGE_PATCH for those.
        """
        thread = threading.current_thread()
        connection = self._connections.get(thread) or self._connections.setdefault(thread, self._connect(30))
        if _hung_up(connection):
            connection.close()  # it opens again on use
        kind = content_type or (STRATEGIC_MERGE_PATCH if method == "PATCH" else "application/json")
        data = None if body is None else json.dumps(body).encode()
        try:
            connection.request(method, path, data, {"Authorization": f"Bearer {self.token}", "Content-Type": kind})
            response = connection.getresponse()
            text = response.read().decode()
        except BaseException:
            connection.close()
            raise
        if response.status >= 400:
            raise ApiError(response.status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    @contextlib.contextmanager
    def watch(self, path: str, timeout: float = 60) -> Iterator[Iterator[tuple[str, Object]]]:
        """The (type, object) events of a collection, watched from entry on.

        What exists comes first, as ADDED, unless `path` has a resourceVersion. `timeout` bounds each silence.
        """
        with contextlib.closing(self._connect(timeout)) as connection:
            url = f"{path}{'&' if '?' in path else '?'}watch=true"
            connection.request("GET", url, headers={"Authorization": f"Bearer {self.token}"})
            stream = connection.sock
            response = connection.getresponse()
            if response.status >= 400:
                raise ApiError(response.status, response.read().decode())
            try:
                yield _events(response)
            finally:
                with contextlib.suppress(OSError):
                    stream.shutdown(socket.SHUT_RDWR)  # or closing would wait for a thread that is reading

    def _connect(self, timeout: float) -> HTTPSConnection:
        return HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=timeout)

    def get(self, path: str) -> Any:
        """The object, or None if there is none."""
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def create_pod(self, manifest: Object) -> Any:
        return self.request("POST", _pods(manifest["metadata"].get("namespace", "default")), manifest)

    def list_pods(self, namespace: str = "default") -> list[Object]:
        return list(self.request("GET", _pods(namespace))["items"])

    def get_pod(self, name: str, namespace: str = "default") -> Any:
        return self.get(f"{_pods(namespace)}/{name}")

    def bind(self, name: str, node: str, namespace: str = "default") -> None:
        body = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name},
            "target": {"kind": "Node", "name": node},
        }
        self.request("POST", f"{_pods(namespace)}/{name}/binding", body)

    def delete_pod(self, name: str, namespace: str = "default", grace: int | None = None) -> None:
        self.request("DELETE", f"{_pods(namespace)}/{name}", {"gracePeriodSeconds": grace})

    def wait_phase(self, name: str, *phases: str, namespace: str = "default", timeout: float = 60) -> Object:
        """The pod, once it is in one of `phases` (by default, anything but Pending)."""
        phases = phases or ("Running", "Succeeded", "Failed")

        def check() -> Object | None:
            found = self.get_pod(name, namespace)
            return found if found and found["status"]["phase"] in phases else None

        return wait_for(check, f"pod {name} to be {'/'.join(phases)}", timeout)

    def wait_verdict(self, name: str, namespace: str = "default", timeout: float = 60) -> str:
        """`Admitted`, or the kubelet's reason for refusing. Much sooner than waiting for Running."""

        def check() -> str | None:
            status = (self.get_pod(name, namespace) or {}).get("status", {})
            return status.get("reason") or ("Admitted" if status.get("containerStatuses") else None)

        return wait_for(check, f"the verdict on pod {name}", timeout, 0.02)

    def wait_gone(self, name: str, namespace: str = "default", timeout: float = 60) -> None:
        wait_for(lambda: self.get_pod(name, namespace) is None, f"pod {name} to go", timeout)
