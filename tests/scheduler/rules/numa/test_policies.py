"""Katalyst's policies: their annotations, who may use them, and what is in flight."""

import pytest
from msgspec.structs import replace

from numafit.policy import TopologyPolicy
from numafit_scheduler.config import Config, Profile
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.rules.numa.policy import ENHANCEMENT, MAIN_CONTAINER, QOS_LEVEL
from numafit_scheduler.rules.numa.policy_index import NumaPolicies
from numafit_scheduler.rules.numa.topology import Topology, TopologyArgs
from testbed import container
from testbed.paper import POLICY
from tests.scheduler.rig import Rig, guaranteed
from tests.scheduler.rules.numa.katalyst import dedicated

BEST_EFFORT = replace(POLICY, topology=TopologyPolicy.BEST_EFFORT)


def dynamic(**args):
    """The profile `numafit` is dynamic, and `plain` is native."""
    given = {Topology.name: TopologyArgs(resource_plugin_policy="dynamic", **args)}
    return Rig(Config((replace(Profile(), given_args=given), Profile("plain"))))


def test_native_ignores_the_annotations(rig):
    rig.add_node("n")
    rig.create(dedicated("first", 2, exclusive=True), dedicated("second", 2, annotations={ENHANCEMENT: "{"}))

    assert rig.schedule() == {"first": "n", "second": "n"}


@pytest.mark.parametrize(
    ("annotations", "cpu", "named"),
    [
        ({ENHANCEMENT: '{"numa_binding": true}'}, 2, "is not a JSON object of strings"),
        ({ENHANCEMENT: "numa_binding=true"}, 2, "is not a JSON object of strings"),
        ({ENHANCEMENT: "[" * 100_000}, 2, "is not a JSON object of strings"),
        ({ENHANCEMENT: '{"numa_binding": "True"}'}, 2, "numa_binding is 'True'"),
        ({QOS_LEVEL: "dedicated"}, 2, "not one of dedicated_cores"),
        ({MAIN_CONTAINER: "other"}, 2, "no such container"),
        ({}, "1500m", "whole CPUs"),
    ],
)
def test_a_malformed_policy_holds_its_pod_and_no_other(annotations, cpu, named):
    rig = dynamic()
    rig.add_node("n")
    rig.create(dedicated("bad", cpu, annotations=annotations), dedicated("good", 2))

    assert rig.schedule() == {"good": "n"}
    assert rig.reason("bad") is Reason.UNSUPPORTED
    assert named in rig.message("bad")


def test_a_corrected_annotation_wakes_the_pod():
    rig = dynamic()
    rig.add_node("n")
    rig.create(dedicated("p", 2, annotations={ENHANCEMENT: "{"}))
    assert rig.schedule() == {}

    rig.update("p", metadata={"annotations": dedicated("p", 2)["metadata"]["annotations"]})

    assert rig.schedule() == {"p": "n"}


def test_a_namespace_that_is_not_listed_can_neither_ask_for_a_zone_nor_own_one_by_naming_its_node():
    rig = dynamic(dynamic_namespaces=("telco",))
    rig.add_node("n")
    rig.run(dedicated("squatter", 2, exclusive=True), "n")
    rig.create(dedicated("asks", 2), guaranteed("plain", 2))

    assert rig.schedule() == {"plain": "n"}
    assert "not in dynamicNamespaces" in rig.message("asks")


def test_an_exclusive_pod_in_flight_keeps_every_profiles_pods_out_until_it_ends():
    rig = dynamic()
    rig.add_node("n")
    rig.create(dedicated("owner", 10, exclusive=True), guaranteed("small", 2, schedulerName="plain"))
    assert rig.schedule() == {"owner": "n"}
    assert "exclusive zone (that of default/owner)" in rig.message("small")
    rig.start("owner")
    assert rig.schedule() == {}
    assert rig.cluster.index(NumaPolicies).withheld()["cpu"] == 6

    rig.delete("owner")

    assert rig.schedule() == {"small": "n"}


def test_an_exclusive_pod_in_flight_over_two_zones_is_charged_to_both():
    rig = dynamic()
    rig.add_node("n", policy=BEST_EFFORT)
    rig.create(dedicated("wide", 20, exclusive=True), guaranteed("small", 2))

    assert rig.schedule() == {"wide": "n"}


def test_a_gang_of_exclusive_members_gets_a_zone_each():
    rig = dynamic()
    for node in "ab":
        rig.add_node(node)
    rig.add_group("g", 4)
    rig.create(*(dedicated(f"m{index}", 10, exclusive=True, group="g") for index in range(4)))

    rig.schedule()

    nominations = sorted((rig.info(name).node, *rig.info(name).placement.zones) for name in rig.pods)
    assert nominations == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]


def test_the_policy_is_the_main_containers_and_a_small_one_beside_it_may_lie_elsewhere():
    rig = dynamic()
    rig.add_node("n")
    rig.run(guaranteed("neighbour", 10), "n")
    manifest = dedicated("p", 12, exclusive=True, annotations={MAIN_CONTAINER: "app"})
    manifest["spec"]["containers"].insert(0, container("log", cpu="100m", memory="100Mi"))
    rig.create(manifest)

    assert rig.schedule() == {"p": "n"}
    assert rig.info("p").placement.zones == (0, 1)


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        (replace(POLICY, topology=TopologyPolicy.NONE), "a topology manager policy"),
        (replace(POLICY, static_cpus=False), "the static CPU manager"),
        (replace(POLICY, static_memory=False), "the Static memory manager"),
    ],
)
def test_a_kubelet_that_cannot_align_takes_no_bound_pod(policy, named):
    rig = dynamic()
    rig.add_node("n", policy=policy)
    rig.create(dedicated("p", 2))

    assert rig.schedule() == {}
    assert named in rig.message("p")


def test_an_exclusive_pod_preempts_all_who_use_one_zone():
    rig = dynamic()
    rig.add_node("n")
    for name, cpu in (("a", 4), ("b", 4), ("fixed", 14)):
        rig.run(guaranteed(name, cpu, priority=100 if name == "fixed" else 0), "n")
    rig.create(dedicated("p", 2, exclusive=True, priority=5))

    rig.schedule()

    assert sorted(victim.name for victim in rig.preemptions[0].victims) == ["a", "b"]
