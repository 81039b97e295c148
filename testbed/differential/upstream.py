"""Asks the real kube-scheduler. An extender hears which nodes pass its filters, and then refuses the bind."""

import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.api import MERGE_PATCH, Object
from testbed.cluster import Cluster
from testbed.programs import CONFIG_HEADER
from testbed.waiting import wait_for

from .answer import Answer
from .world import path_of

_PROCESS = "kube-scheduler"
_SCORE = re.compile(r'"Plugin scored node for pod".* pod="\w+/(\w+)" plugin="(\w+)" node="(\w+)" score=(\d+)')


def ask(cluster: Cluster, profile: Object, probes: Sequence[Object]) -> dict[str, Answer]:
    """It is started anew, so that its caches are known to be complete."""
    answers = {probe["metadata"]["name"]: Answer() for probe in probes}
    config, log = cluster.dir / "differential.json", cluster.dir / f"{_PROCESS}.log"
    logged = log.stat().st_size if log.exists() else 0
    with _extender(answers) as url:
        config.write_text(json.dumps(_config(cluster, profile, url)))
        flags = (f"--config={config}", "--secure-port=0", "--vmodule=schedule_one=10")
        cluster.spawn(_PROCESS, cluster.binary(_PROCESS), *flags)
        try:
            for probe in probes:  # one at a time, because a pod holds room until its bind has failed
                answers[probe["metadata"]["name"]].message = _release(cluster, path_of(probe))
        finally:
            cluster.stop_process(_PROCESS, grace=0)
    for pod, plugin, node, score in _SCORE.findall(log.read_bytes()[logged:].decode()):
        answers[pod].scores.setdefault(plugin, {})[node] = int(score)
    return answers


def _release(cluster: Cluster, path: str) -> str:
    def outcome() -> str | None:
        if cluster.processes[_PROCESS].poll() is not None:
            raise RuntimeError(f"{_PROCESS} exited:\n{(cluster.dir / f'{_PROCESS}.log').read_text()[-2000:]}")
        (condition,) = cluster.api.get(path)["status"]["conditions"]
        return None if condition["reason"] == "SchedulingGated" else str(condition["message"])

    cluster.api.request("PATCH", path, {"spec": {"schedulingGates": None}}, MERGE_PATCH)
    message = wait_for(outcome, f"{_PROCESS} to judge {path}", 120, 0.01)
    cluster.api.request("DELETE", path)
    return message


def _config(cluster: Cluster, profile: Object, url: str) -> Object:
    # Nothing may be evicted or provisioned.
    inert = {point: {"disabled": [{"name": "*"}]} for point in ("postFilter", "reserve", "preBind")}
    return {
        **CONFIG_HEADER,
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "podInitialBackoffSeconds": 3600,
        "podMaxBackoffSeconds": 3600,
        "profiles": [profile | {"plugins": profile["plugins"] | inert}],
        "extenders": [
            {
                "urlPrefix": url,
                "filterVerb": "filter",
                "bindVerb": "bind",
                "nodeCacheCapable": True,
                "httpTimeout": "60s",
            }
        ],
    }


@contextmanager
def _extender(answers: dict[str, Answer]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = {"Error": "only recording"}
            if self.path.endswith("/filter"):
                answers[request["Pod"]["metadata"]["name"]].nodes = set(request["NodeNames"])
                reply = {"NodeNames": request["NodeNames"]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
