"""--oneshot and --no-publish, and what a wrong command line is told."""

import json
import os
import subprocess

import pytest
import yaml

from testbed import container
from testbed.programs import command
from tests.agent.rig import SMALL, Rig, attributes, available, init, triples
from tests.agent.stand_in import TWO_ZONES
from tests.agent.sysfs_trees import Machine, Zone


def run_agent(*flags):
    """With nothing in its environment that could name a cluster."""
    environment = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}
    return subprocess.run([command("numafit-agent"), *flags], capture_output=True, text=True, env=environment)


def paths(node):
    return f"--hostname={node.name}", f"--sysfs={node.sysfs_root}", f"--kubelet-state-dir={node.root_dir}"


@pytest.fixture
def no_kubelet(tmp_path):
    return "--oneshot", f"--sysfs={TWO_ZONES.write(tmp_path / 'sys')}", f"--kubelet-state-dir={tmp_path / 'kubelet'}"


@pytest.fixture(scope="module")
def rig(cluster):
    rig = Rig(cluster, cluster.add_node("busy", SMALL))
    rig.run("lopsided", container(cpu=1, memory="1Gi"), init=[init(cpu=2, memory="1Gi")])
    return rig


def test_without_a_kubelet_the_hardware_is_printed_with_a_warning(no_kubelet):
    done = run_agent(*no_kubelet, "--no-publish", "--hostname=laptop")
    assert done.returncode == 0
    assert "found no kubelet" in done.stderr
    nrt = yaml.safe_load(done.stdout)
    assert (nrt["kind"], nrt["metadata"]) == ("NodeResourceTopology", {"name": "laptop"})
    assert triples(nrt, "cpu") == {"node-0": (4, 4, 4), "node-1": (4, 4, 4)}
    assert not {"topologyManagerPolicy", "numafit/version"} & attributes(nrt).keys()


def test_the_socket_of_a_dead_kubelet_counts_as_no_kubelet(new_stand_in):
    kubelet = new_stand_in()
    kept = kubelet.podresources_socket.rename(kubelet.root_dir / "kept.sock")
    kubelet.stop()
    kept.rename(kubelet.podresources_socket)
    done = run_agent("--oneshot", "--no-publish", *paths(kubelet))
    assert done.returncode == 0
    assert "no kubelet answers" in done.stderr


def test_zone_64_cannot_crash_scheduler_plugins(no_kubelet, tmp_path):
    sysfs = Machine({0: Zone("0"), 64: Zone("1"), 255: Zone("2")}).write(tmp_path / "sparse")
    nrt = json.loads(run_agent(*no_kubelet, f"--sysfs={sysfs}", "-no-publish", "-output", "json").stdout)
    assert {zone["name"]: zone["type"] for zone in nrt["zones"]} == {
        "node-0": "Node",
        "node-64": "NUMANode",
        "node-255": "Node",
    }


def test_with_a_kubelet_and_no_cluster_its_holdings_are_printed(rig):
    done = run_agent("--oneshot", "--no-publish", "--output=json", *paths(rig.node))
    assert done.returncode == 0
    nrt = json.loads(done.stdout)
    assert available(nrt, "cpu") == (1, 4)
    assert attributes(nrt)["numafit/pods"].startswith(rig.pods()[0]["metadata"]["uid"])
    assert attributes(nrt)["topologyManagerPolicy"] == "single-numa-node"


def test_one_shot_publishes_what_it_would_print(rig):
    printed = run_agent("--oneshot", "--no-publish", f"--kubeconfig={rig.cluster.kubeconfig}", *paths(rig.node))
    assert rig.nrt() == {}
    assert rig.start("--oneshot", ready=False).agent.process.wait(60) == 0
    assert rig.nrt() | {"metadata": {"name": "busy"}} == yaml.safe_load(printed.stdout)


def test_publishing_without_a_kubelet_fails(rig, no_kubelet):
    done = run_agent(*no_kubelet, f"--kubeconfig={rig.cluster.kubeconfig}", "--hostname=busy")
    assert done.returncode == 1
    assert done.stderr.startswith("numafit-agent: found no kubelet")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "found no cluster to talk to"),
        (["--no-publish", "--sysfs=/nonexistent"], "cannot scan the hardware"),
        (["--no-publish", "--config=/nonexistent"], "cannot read /nonexistent"),
        (["--podresources-socket=tcp://127.0.0.1:1"], "expected a path or a unix:// URL"),
        (["--kubelet-config-uri=http://127.0.0.1:1/configz"], "expected an https:// or file:// URL"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(no_kubelet, flags, message):
    done = run_agent(*no_kubelet, *flags)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_list_of_drivers_in_one_flag_is_refused(no_kubelet):
    done = run_agent(*no_kubelet, "--dra-token-driver=gpu.example.com,nic.example.com")
    assert (done.returncode, "the name of one DRA driver" in done.stderr) == (2, True)
