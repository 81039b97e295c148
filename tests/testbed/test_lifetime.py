"""A cluster leaves no process and no file behind, however its owner ends."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from testbed import wait_for
from testbed.host import binaries
from testbed.host.ports import Ports
from testbed.kubelet.namespaces import require_user_namespaces

OWNER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from testbed import Cluster

def start():
    cluster = Cluster().start()
    cluster.add_node("n1", wait=False)
    cluster.spawn("parent", "sh", "-c", "sleep 600 & wait")
    return cluster

with ThreadPoolExecutor() as threads:  # the thread that starts everything is gone before the rest
    cluster = threads.submit(start).result()
print(cluster.dir, flush=True)
sys.stdin.readline()
cluster.stop()
print("stopped", flush=True)
sys.stdin.readline()
"""


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.testbed
@pytest.mark.parametrize("ending", ["stop", "SIGKILL"])
def test_nothing_is_left_after(ending):
    require_user_namespaces()
    binaries.fetch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=Path(__file__).parents[2], **pipes) as owner:
        folder = Path(owner.stdout.readline().strip())
        assert (folder / "admin.kubeconfig").exists()
        family, expected = psutil.Process(owner.pid), {"etcd", "kube-apiserver", "kubelet", "sleep"}
        wait_for(lambda: expected <= {p.name() for p in family.children(recursive=True)}, "all to run", 10)
        descendants = family.children(recursive=True)

        if ending == "stop":
            print(file=owner.stdin, flush=True)
            assert owner.stdout.readline() == "stopped\n"
        else:
            owner.kill()

        assert wait_for(lambda: not any(map(alive, descendants)), "every process to end", 10)
        assert wait_for(lambda: not folder.exists(), "the folder to go", 10)


def test_a_reserved_port_is_not_given_out_again_though_nothing_listens():
    first, second = Ports(), Ports()
    assert first.reserve() != second.reserve()
    first.release()
    second.release()
