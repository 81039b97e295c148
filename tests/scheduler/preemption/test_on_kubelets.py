"""Preemption through the API server, the agents and real kubelets, whose zones have 15 and 16 CPUs."""

import pytest

from testbed import wait_for
from testbed.api import MERGE_PATCH
from testbed.programs import start_agent, start_scheduler
from tests.scheduler.rig import guaranteed, pod_group

GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"


@pytest.fixture(scope="module", autouse=True)
def scheduler(cluster):
    nodes = [cluster.add_node(name, wait=False) for name in "ab"]
    for name, value in (("high", 100), ("top", 1000)):
        body = {"metadata": {"name": name}, "value": value}
        cluster.api.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
    cluster.wait_ready()
    programs = [*(start_agent(cluster, node) for node in nodes), start_scheduler(cluster)]
    return [program.wait_ready() for program in programs][-1]


def on(node, name, cpu, **spec):
    return guaranteed(name, cpu, nodeSelector={"kubernetes.io/hostname": node}, **spec)


def terminating(cluster):
    return sorted(pod["metadata"]["name"] for pod in cluster.api.list_pods() if "deletionTimestamp" in pod["metadata"])


def slow_to_stop(manifest):
    """It stays until the test deletes it by force."""
    manifest["spec"]["containers"][0]["env"] = [{"name": "STOP_SECONDS", "value": "300"}]
    manifest["spec"]["terminationGracePeriodSeconds"] = 300
    return manifest


def test_a_pod_evicts_only_from_the_zone_that_helps_and_then_runs(cluster, pods, scheduler):
    pods.run(on("a", "zone-0", 7), on("a", "fixed", 8, priorityClassName="top"))
    pods.run(on("a", "small", 6), on("a", "large", 10))
    keep = {"metadata": {"finalizers": ["example.com/keep"]}}
    cluster.api.request("PATCH", "/api/v1/namespaces/default/pods/large", keep, MERGE_PATCH)

    pods.run(on("a", "urgent", 10, priorityClassName="high"))

    assert terminating(cluster) == ["large"]
    conditions = {c["type"]: c.get("reason") for c in cluster.api.get_pod("large")["status"]["conditions"]}
    assert conditions["DisruptionTarget"] == "PreemptionByScheduler"
    (event,) = wait_for(lambda: pods.events("Preempted"), "the victim's event")
    assert event["involvedObject"]["name"] == "large"
    assert scheduler.metric("scheduler_preemption_victims_sum") == 1
    cluster.api.request(
        "PATCH", "/api/v1/namespaces/default/pods/large", {"metadata": {"finalizers": None}}, MERGE_PATCH
    )


def test_s11_a_gang_of_three_for_two_slots_evicts_and_nominates_nobody(cluster, pods):
    pods.run(on("a", "low-a", 16), on("b", "low-b", 16))
    cluster.api.request("POST", GROUPS, pod_group("three", 3))

    for index in range(3):
        cluster.api.create_pod(guaranteed(f"m{index}", 16, group="three", priorityClassName="high"))

    for index in range(3):
        pods.held(f"m{index}", "No preemption would make room")
    assert terminating(cluster) == []
    assert not [pod for pod in cluster.api.list_pods() if "nominatedNodeName" in pod["status"]]


def test_a_gang_preempts_whole_and_smaller_pods_do_not_take_the_freed_room(cluster, pods):
    pods.run(*(on(node, f"fixed-{node}", 15, priorityClassName="top") for node in "ab"))
    pods.run(on("a", "quick", 16), slow_to_stop(on("b", "slow", 16)))
    cluster.api.request("POST", GROUPS, pod_group("two", 2))

    for index in range(2):
        cluster.api.create_pod(guaranteed(f"m{index}", 16, group="two", priorityClassName="high"))
    cluster.api.wait_gone("quick")
    cluster.api.create_pod(guaranteed("small", 2))

    pods.held("small", "the room is reserved (by default/two)")
    assert terminating(cluster) == ["slow"]
    assert sorted(cluster.api.get_pod(f"m{index}")["status"]["nominatedNodeName"] for index in range(2)) == ["a", "b"]
    cluster.api.delete_pod("slow", grace=0)
    assert [cluster.api.wait_phase(f"m{index}")["status"]["phase"] for index in range(2)] == ["Running"] * 2
    assert "nodeName" not in cluster.api.get_pod("small")["spec"]
