"""Six real kubelets with their agents are filled as `kubectl numafit simulate` says."""

import json
import random

import pytest

from numafit.nrt import NRT_PATH
from numafit_kubectl.cli import main
from testbed import Device, wait_for
from testbed.paper import GPU
from testbed.programs import start_agent, start_scheduler
from tests.kubectl.world import landings
from tests.scheduler.rig import guaranteed

NODES = [f"n{index}" for index in range(6)]
GPUS = [Device(f"g{zone}-{index}", numa=(zone,)) for zone in range(2) for index in range(4)]


@pytest.mark.long
def test_small_pods_and_then_whole_node_pods_take_every_gpu(cluster, pods, tmp_path, capsys):
    def plugin(*words):
        main([*words, "-o", "json", f"--kubeconfig={cluster.kubeconfig}"])
        return json.loads(capsys.readouterr().out)

    def counted(node):
        return json.dumps(cluster.api.get(f"{NRT_PATH}/{node}")["attributes"])

    for name in NODES:
        cluster.add_node(name, config={"topologyManagerPolicy": "restricted"}, devices={GPU: GPUS}, wait=False)
    cluster.wait_ready(240)
    programs = [start_agent(cluster, node) for node in cluster.nodes.values()]
    for program in programs:
        program.wait_ready()
    wait_for(lambda: not any(n["spec"].get("taints") for n in cluster.api.get("/api/v1/nodes")["items"]), "no taints")
    wait_for(lambda: plugin("zones")["summary"].get(GPU, {}).get("free") == 48, "every GPU to be offered")
    scheduler = start_scheduler(cluster).wait_ready()  # it lists the nodes in the plugin's order, which breaks ties

    draw, counts = random.Random(1), [4, 4, *[2] * 5, *[1] * 14]
    draw.shuffle(counts)
    sizes = [(gpus * draw.randint(1, 3), f"{gpus * draw.randint(1, 5)}Gi", gpus) for gpus in counts]
    manifests = [guaranteed(f"p{index:02}", *size) for index, size in enumerate([*sizes, *[(24, "40Gi", 8)] * 2])]
    (path := tmp_path / "pods.json").write_text(json.dumps(manifests))
    expected = landings(plugin("simulate", "-f", str(path)))
    assert len(expected) == len(manifests)

    for manifest in manifests:
        pods.run(manifest)
        found = cluster.api.get_pod(manifest["metadata"]["name"])
        wait_for(lambda: found["metadata"]["uid"] in counted(found["spec"]["nodeName"]), "its report")  # noqa: B023

    survey = plugin("zones")
    held = {h["pod"].removeprefix("default/"): (n["name"], h["zones"]) for n in survey["nodes"] for h in n["holders"]}
    assert held == expected
    assert survey["summary"][GPU]["free"] == 0
    assert scheduler.metric("numafit_scheduler_kubelet_refusals_total") == 0
