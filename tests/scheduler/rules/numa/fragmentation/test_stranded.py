"""What counts as stranded, and why."""

import random

import pytest

from numafit_scheduler.effects.metrics import Metrics
from numafit_scheduler.rules.numa.fragmentation.stranded import Cause, Stranding
from testbed import container, pod
from testbed.paper import GIB, GPU, POLICY
from tests.scheduler.rig import Rig, configured, guaranteed, topology_profile
from tests.scheduler.rules.numa.fragmentation.hardware import BEST_EFFORT, EIGHT_GPUS, RESTRICTED


@pytest.fixture
def rig():
    rig = Rig()
    rig.cluster.index(Stranding)
    return rig


def stranded(rig, resource=GPU):
    rig.cluster.review()
    causes = rig.cluster.index(Stranding).on(rig.cluster.nodes.values())[resource].by_cause
    return {cause: amount for cause, amount in causes.items() if amount}


@pytest.mark.parametrize(
    ("policy", "expected"), [(POLICY, {Cause.SCATTERED: 6}), (RESTRICTED, {Cause.SCATTERED: 6}), (BEST_EFFORT, {})]
)
def test_gpus_are_scattered_if_no_zone_has_enough_and_the_policy_allows_no_split(rig, policy, expected):
    rig.add_node("n1", gpus=(4, 4), policy=policy)
    for name in "ab":  # pods of a DaemonSet, which are not typical of anything
        rig.run(guaranteed(name, 9, gpus=1, labels={"pod-template-generation": "1"}), "n1")
    rig.create(guaranteed("waiting", 2, gpus=4))

    assert stranded(rig) == expected


def test_gpus_beside_too_few_cpus_or_too_little_memory_are_told_apart(rig):
    rig.add_node("n1", gpus=(2, 3))
    rig.run(guaranteed("cpus", 15), "n1")
    rig.run(guaranteed("memory", 2, "30Gi"), "n1")
    rig.create(guaranteed("waiting", 4, "4Gi", 1))

    assert stranded(rig) == {Cause.LACKS_CPU: 2, Cause.LACKS_MEMORY: 3}


def test_cpus_are_stranded_beside_no_gpu_until_some_pod_needs_none(rig):
    rig.add_node("n1", gpus=(1, 2))
    rig.run(guaranteed("train", 4, gpus=1), "n1")
    assert stranded(rig, "cpu") == {Cause.LACKS_OTHER: 12}
    assert stranded(rig, "memory") == {Cause.LACKS_OTHER: 31 * GIB}

    rig.create(guaranteed("web", 2))
    assert stranded(rig, "cpu") == {}


def test_pods_without_a_zone_can_strand_gpus_through_the_nodes_totals(rig):
    rig.add_node("n1", gpus=(2, 2))
    rig.run(pod("shared", container(cpu="30500m")), "n1")
    rig.create(guaranteed("waiting", 2, gpus=1))

    assert stranded(rig) == {Cause.LACKS_CPU: 4}


def test_a_whole_node_is_not_stranded_for_a_pod_that_needs_both_zones(rig):
    rig.add_node("n1", **EIGHT_GPUS)
    rig.create(guaranteed("waiting", 88, "320Gi", 8))

    assert stranded(rig) == {}


def test_a_pod_that_is_too_large_for_every_node_strands_nothing(rig):
    rig.add_node("n1", gpus=(4, 4))
    rig.create(guaranteed("mistyped", 2, "4000Gi", 1))

    assert stranded(rig) == stranded(rig, "memory") == {}


def test_gpu_pods_strand_no_cpus_on_a_node_that_has_no_gpus_at_all(rig):
    rig.add_node("gpus", gpus=(4, 4))
    rig.add_node("web")
    rig.run(guaranteed("train", 2, gpus=1), "gpus")

    assert stranded(rig, "cpu") == {}


def test_the_typical_pods_are_those_of_the_whole_cluster_whichever_nodes_are_asked_about(rig):
    for name, gpus in {"pairs": 2, "singles": 1}.items():
        rig.add_node(name, (16,), gpus=(3,))
        rig.run(guaranteed(name, 2, gpus=gpus), name)
    rig.cluster.review()

    assert not any(rig.cluster.index(Stranding).on([rig.cluster.nodes["pairs"]])[GPU].by_cause.values())


def test_a_rare_size_among_the_running_pods_is_not_typical(rig):
    for index in range(10):
        rig.add_node(name := f"n{index}", (16,), gpus=(3,))
        rig.run(guaranteed(f"pair-{index}", 2, gpus=2), name)
    rig.run(guaranteed("rare", 2, gpus=1), "n0")

    assert stranded(rig) == {Cause.SCATTERED: 9}
    for index in range(1, 4):
        rig.delete(f"pair-{index}")
    assert stranded(rig) == {}


def test_all_that_is_free_on_a_cordoned_or_untrusted_node_is_stranded_and_a_node_without_an_nrt_is_left_out(rig):
    rig.add_node("cordoned", gpus=(1, 0), spec={"unschedulable": True})
    rig.add_node("stale", gpus=(1, 1))
    rig.report("stale", stale="the agent has stopped")
    rig.add_node("unknown", gpus=(4, 4), report=False)
    rig.add_node("healthy", gpus=(4, 4))

    assert stranded(rig) == {Cause.UNAVAILABLE: 3}


@pytest.mark.parametrize("seed", range(20))
def test_the_scheduler_could_give_a_waiting_pod_a_gpu_in_exactly_the_zones_that_are_not_stranded(rig, seed):
    draw = random.Random(seed).randint
    for index in range(12):
        rig.add_node(f"n{index}", (draw(1, 12),), gpus=(draw(1, 4),), memory_gib=draw(2, 12))
    rig.create(*(guaranteed(f"p{index}", draw(2, 12), f"{draw(2, 12)}Gi", draw(1, 4)) for index in range(3)))
    rig.add_node("largest", (12,), gpus=(4,), memory_gib=12)
    rig.cluster.review()
    usable = {node for each in rig.cluster.pods.values() for node in rig.planner.placer_of(each).search(each).nodes()}

    assert sum(stranded(rig).values()) == sum(n.allocatable[GPU] for n in rig.cluster.nodes.values() if n not in usable)


def test_the_metrics_give_the_same_under_any_strategy(tmp_path):
    rig = Rig(configured(tmp_path, topology_profile(scoringStrategy={"type": "MostAllocated"})))
    sample = Metrics(rig.planner, rig.queue).registry.get_sample_value
    rig.add_node("n1", gpus=(3, 3))
    rig.create(guaranteed("waiting", 2, gpus=4))
    rig.schedule()

    assert sample("numafit_scheduler_free_resources", {"resource": "cpu"}) == 32
    assert sample("numafit_scheduler_stranded_resources", {"resource": GPU, "cause": "scattered"}) == 6
    assert sample("numafit_scheduler_stranded_resources", {"resource": GPU, "cause": "lacks_cpu"}) == 0
