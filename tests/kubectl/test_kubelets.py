"""The plugin beside a real kubelet, agent and scheduler."""

import json

from numafit_scheduler.pod import PLACEMENT_ANNOTATION
from testbed.programs import start_agent, start_scheduler
from testbed.waiting import wait_for
from tests.kubectl.world import landings
from tests.scheduler.rig import guaranteed, pod_group

COLLECTIONS = "pods,podgroups,noderesourcetopologies,persistentvolumeclaims"


def test_from_a_bare_cluster_to_pods_that_land_as_simulated(new_cluster, plugin, world):
    cluster = new_cluster()

    def run(*words):
        return plugin(*words, "--kubeconfig", cluster.kubeconfig)

    assert "Fix: kubectl apply -k manifests/crds" in run("doctor").out
    assert run("zones").err == "error: the cluster does not serve noderesourcetopologies\n"

    cluster.install_crds()
    programs = [start_scheduler(cluster), start_agent(cluster, cluster.add_node("n1"))]
    for program in programs:
        program.wait_ready()
    wait_for(lambda: not cluster.api.get("/api/v1/nodes/n1")["spec"].get("taints"), "the node to lose its taints")
    assert run("doctor").status == 0

    members = [guaranteed(f"member-{index}", 4, group="g") for index in range(2)]
    pods = [guaranteed("first", 10), *members, guaranteed("second", 8), guaranteed("split", 5)]
    before = cluster.kubectl("get", COLLECTIONS, "-A", "-o", "json")
    forecast = run("simulate", "-f", world.save("pods.json", [pod_group("g", 2), *pods]), "-o", "json").json
    assert cluster.kubectl("get", COLLECTIONS, "-A", "-o", "json") == before
    expected = landings(forecast)
    assert set(expected) == {"first", "member-0", "member-1", "second"}

    cluster.api.request("POST", "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups", pod_group("g", 2))
    for manifest in pods:
        cluster.api.create_pod(manifest)
        if (name := manifest["metadata"]["name"]) not in ("member-0", "split"):
            cluster.api.wait_verdict(name)  # or the next pod may overtake it while it waits for a report
    for name, (node, zones) in expected.items():
        assert cluster.api.wait_verdict(name) == "Admitted"
        assert cluster.api.get_pod(name)["spec"]["nodeName"] == node
        assert set(zones) <= set(
            json.loads(cluster.api.get_pod(name)["metadata"]["annotations"][PLACEMENT_ANNOTATION])["zones"]
        )

    def held():
        holders = run("zones", "-o", "json").json["nodes"][0]["holders"]
        return {
            each["pod"].removeprefix("default/"): ("n1", each["zones"]) for each in holders if each["state"] == "held"
        }

    wait_for(lambda: len(held()) == len(expected), "the report to count every pod")
    assert held() == expected

    explanation = run("explain", "split", "-o", "json").json
    [waiting] = forecast["workloads"][-1]["waiting"]
    assert (explanation["message"], explanation["onlyZones"]) == (waiting["message"], True)
    conditions = lambda: cluster.api.get_pod("split")["status"].get("conditions", [])  # noqa: E731
    wait_for(lambda: any(explanation["message"] in c["message"] for c in conditions()), "the scheduler to say the same")

    assert explanation["remedies"][0]["change"] == 'Ask for 4 CPUs instead of 5 in "app"'
    cluster.api.create_pod(guaranteed("smaller", 4))
    assert cluster.api.wait_verdict("smaller") == "Admitted"
