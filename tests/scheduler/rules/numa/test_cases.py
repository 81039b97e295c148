"""Faults that users of other topology-aware schedulers met. test_on_kubelets.py plays some on real kubelets."""

import pytest
from msgspec.structs import replace

from numafit.policy import Scope, TopologyPolicy
from numafit.zones import Holding
from numafit_scheduler.framework.rule import Reason
from testbed import container, pod
from testbed.paper import POLICY
from tests.scheduler.ledger.exporters import exported, poll
from tests.scheduler.rig import guaranteed

CPUS_ONLY = replace(POLICY, static_memory=False)


def with_init(cpu):
    init = [container("setup", cpu, "1Gi")]
    return pod("p", container("app", 12, "1Gi"), init=init, schedulerName="numafit")


def test_a_pod_goes_to_the_node_with_a_zone_for_it_and_not_to_the_one_with_more_in_all(rig):
    rig.add_node("a", (3, 3))
    rig.add_node("b", (4, 0))
    rig.create(guaranteed("p", cpu=4))

    assert rig.schedule() == {"p": "b"}


def test_a_pod_that_fits_a_node_and_none_of_its_zones_stays_pending(rig):
    rig.add_node("a", (3, 3))
    rig.create(guaranteed("p", cpu=4))

    assert rig.schedule() == {}
    assert rig.reason("p") is Reason.UNSCHEDULABLE
    assert 'no single zone has room for container "app" (needs 4 CPUs, 3 + 3 free by zone)' in rig.message("p")


def test_an_init_container_that_ties_the_app_to_a_small_zone_is_named(rig):
    rig.add_node("n1", (4, 16))
    rig.create(with_init(1))

    assert rig.schedule() == {}
    assert 'init container "setup" takes zone 0 and ties "app" to it' in rig.message("p")


@pytest.mark.parametrize(("scope", "init_cpu"), [(Scope.POD, 1), (Scope.CONTAINER, "500m")])
def test_pod_scope_or_a_fractional_init_container_ties_nothing(rig, scope, init_cpu):
    rig.add_node("n1", (4, 16), policy=replace(POLICY, scope=scope))
    rig.create(with_init(init_cpu))

    assert rig.schedule() == {"p": "n1"}
    assert 1 in rig.info("p").placement.zones


def test_best_effort_cannot_span_zones_whose_memory_is_used_alone(rig):
    rig.add_node("n1", memory_gib=16, policy=replace(POLICY, topology=TopologyPolicy.BEST_EFFORT))
    for name in ("in-0", "in-1"):
        rig.run(guaranteed(name, memory="12Gi"), "n1")
    rig.create(guaranteed("p", memory="6Gi"))

    assert rig.schedule() == {}
    assert "needs 6Gi memory, 4Gi + 4Gi free by zone" in rig.message("p")


def test_restricted_spans_zones_only_for_a_pod_that_no_zone_could_ever_hold(rig):
    rig.add_node("n1", (5, 5), zone_size=8, policy=replace(CPUS_ONLY, topology=TopologyPolicy.RESTRICTED))
    rig.create(guaranteed("six", cpu=6), guaranteed("ten", cpu=10))

    assert rig.schedule() == {"ten": "n1"}
    assert rig.info("ten").placement.zones == (0, 1)


@pytest.mark.parametrize(
    ("memory", "storage", "lacking"),
    [("1Gi", "1Gi", None), ("33Gi", "1Gi", "memory"), ("1Gi", "51Gi", "ephemeral-storage")],
)
def test_what_the_zones_do_not_list_is_checked_against_the_node(rig, memory, storage, lacking):
    rig.add_node("n1", (8, 8), policy=CPUS_ONLY, report=False)
    poll(rig, "rte")
    containers = (container(name, 2, memory, {"ephemeral-storage": storage}) for name in ("one", "two"))
    rig.create(pod("p", *containers, schedulerName="numafit"))

    assert rig.schedule() == ({} if lacking else {"p": "n1"})
    assert not lacking or f"too little {lacking} is free" in rig.message("p")


def test_a_new_node_takes_a_pod_only_once_its_report_shows_room(rig):
    rig.create(guaranteed("p", cpu=4))
    rig.add_node("n1", (3, 3), report=False)
    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)

    rig.report("n1")
    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.UNSCHEDULABLE)

    rig.add_node("n1", (4, 3))
    assert rig.schedule() == {"p": "n1"}


@pytest.mark.parametrize("exporter", ["rte-all", "nfd"])
def test_a_fingerprint_is_current_with_a_succeeded_pod_and_without_it(rig, exporter):
    rig.add_node("n1", (8, 4), report=False)
    rig.create(guaranteed("job", cpu=2, node="n1"), guaranteed("first", cpu=4, node="n1"))
    rig.start("job", report=False)
    rig.finish("job", report=False)
    rig.start("first", report=False)

    poll(rig, exporter, also=[(rig.pods["job"], Holding())])
    rig.create(guaranteed("second", cpu=4))
    assert rig.schedule() == {"second": "n1"}
    assert rig.info("second").placement.zones == (0,)

    rig.start("second", report=False)
    poll(rig, exporter)
    rig.cluster.review()
    assert rig.cluster.nodes["n1"].states.settled


@pytest.mark.parametrize("exporter", [None, "rte"])
def test_an_init_container_without_requests_gets_a_verdict_and_so_does_the_next_pod(rig, exporter):
    node = rig.add_node("n1", gpus=(1, 1))
    if exporter:
        rig.put_nrt(exported(exporter, "n1", node.state.machine, []))
    rig.create(guaranteed("odd", cpu=4, gpus=1, init=[container("setup")]), guaranteed("plain", cpu=4))

    assert rig.schedule() == {"odd": "n1", "plain": "n1"}


def test_a_pod_that_another_scheduler_bound_counts_before_any_report_does(rig):
    rig.add_node("n1", (8, 3))  # the 3 let the pod pass the node's totals
    rig.create(guaranteed("theirs", cpu=6, node="n1", schedulerName="default-scheduler"), guaranteed("p", cpu=4))

    assert rig.schedule() == {}
    assert "needs 4 CPUs, 2 + 3 free by zone" in rig.message("p")
