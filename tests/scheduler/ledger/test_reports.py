"""What the ledger makes of numafit's own reports and of the pod watch, in whatever order they come."""

import pytest
from msgspec.structs import replace

from numafit.kube.objects import Pod
from numafit.policy import TopologyPolicy
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.pod import PLACEMENT_ANNOTATION
from testbed import container, pod
from testbed.paper import GPU, POLICY
from tests.scheduler.rig import Rig, decoded, guaranteed


def states(rig):
    rig.schedule()
    return rig.cluster.nodes["n1"].states


def free_cpus(rig):
    state = states(rig).expected
    return tuple(state.amounts(zone)["cpu"].available for zone in range(len(state.machine.zone_ids)))


def gpu_pod(name, count):
    return pod(name, container(extra={GPU: count}), schedulerName="numafit")


def test_a_burst_fills_the_zones_without_waiting_for_a_report(rig):
    rig.add_node("n1", (10, 10))
    rig.create(*(guaranteed(name, cpu=4) for name in "abcde"))

    assert list(rig.schedule()) == list("abcd")
    assert [rig.info(name).placement.zones for name in "abcd"] == [(0,), (0,), (1,), (1,)]
    assert [rig.info(name).placement.seq for name in "abcd"] == [1, 2, 3, 4]
    assert rig.reason("e") is Reason.UNSCHEDULABLE


def test_a_pod_waits_where_another_order_of_admission_would_refuse_one(rig):
    rig.add_node("n1", (8, 4))
    rig.create(guaranteed("eight", cpu=8), guaranteed("four", cpu=4))
    assert rig.schedule() == {"eight": "n1"}
    assert rig.reason("four") is Reason.WAITING_FOR_TOPOLOGY

    rig.start("eight")
    assert rig.schedule() == {"four": "n1"}


@pytest.mark.parametrize("report_first", [True, False])
def test_a_pod_is_charged_once_whether_its_report_comes_before_or_after_it(rig, report_first):
    node = rig.add_node("n1", (8, 8))
    theirs = guaranteed("theirs", cpu=6, node="n1", schedulerName="default-scheduler")
    theirs["metadata"]["uid"] = "1-2"
    node.admit(theirs)
    steps = [lambda: rig.report("n1"), lambda: rig.cluster.put_pod(decoded(theirs, Pod))]

    for step in steps if report_first else reversed(steps):
        step()
        assert free_cpus(rig) == (2, 8)
    assert states(rig).settled


def test_a_charge_outlasts_any_report_that_does_not_count_the_pod(rig):
    rig.add_node("n1", (8, 8))
    rig.create(guaranteed("slow", cpu=6))
    rig.schedule()
    rig.report("n1")
    rig.now += 3600

    assert free_cpus(rig) == (2, 8)


def test_a_terminating_pod_holds_its_zone_until_a_report_drops_it(rig):
    rig.add_node("n1", (8, 6))
    rig.run(guaranteed("old", cpu=4), "n1")
    rig.update("old", metadata={"deletionTimestamp": "now"})
    rig.create(guaranteed("p", cpu=8))
    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)

    rig.delete("old", report=False)
    assert rig.schedule() == {}

    rig.report("n1")
    assert rig.schedule() == {"p": "n1"}


def test_a_pod_that_fits_whether_or_not_a_release_comes_first_is_bound_with_both_zones(rig):
    rig.add_node("n1", (8, 8))
    rig.run(guaranteed("old", cpu=6), "n1")
    rig.update("old", metadata={"deletionTimestamp": "now"})
    rig.create(guaranteed("p", cpu=4))

    assert rig.schedule() == {"p": "n1"}
    assert rig.info("p").placement.zones == (0, 1)


def test_a_pod_waits_where_a_release_would_draw_its_init_container_into_a_small_zone(rig):
    rig.add_node("n1", (4, 16))
    rig.run(guaranteed("old", cpu=4), "n1")
    rig.update("old", metadata={"deletionTimestamp": "now"})
    rig.create(guaranteed("p", cpu=12, init=[container("setup", 1, "1Gi")]))

    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)


def test_a_report_of_a_pod_does_not_vouch_for_its_namesake(rig):
    rig.add_node("n1", (8, 8))
    rig.run(guaranteed("web-0", cpu=6), "n1")
    rig.delete("web-0", report=False)
    rig.create(guaranteed("web-0", cpu=6))
    assert rig.schedule() == {"web-0": "n1"}
    assert free_cpus(rig) == (2, 2)

    rig.start("web-0")
    assert free_cpus(rig) == (2, 8)


def test_a_pod_that_is_deleted_before_it_is_counted_is_charged_for_a_few_seconds_more(rig):
    rig.add_node("n1", (8, 2))
    rig.create(guaranteed("ghost", cpu=8))
    rig.schedule()
    rig.delete("ghost", report=False)
    rig.create(guaranteed("p", cpu=8))
    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)

    rig.now += 4
    assert rig.schedule() == {"p": "n1"}


@pytest.mark.parametrize("names", [("ghost", "other"), ("other", "ghost")])
def test_it_stays_charged_until_the_pods_that_it_may_have_pushed_aside_are_counted(rig, names):
    rig.add_node("n1", (8, 8))
    rig.create(*(guaranteed(name, cpu=6) for name in names))
    rig.schedule()
    rig.delete("ghost", report=False)
    rig.now += 4
    assert len(states(rig).flights) == 2

    rig.start("other")
    assert states(rig).settled


def test_a_member_that_waits_for_its_turn_does_not_keep_a_deleted_pod_charged(rig):
    rig.add_node("n1", (8, 4))
    rig.add_group("g", 2)
    rig.create(guaranteed("eight", cpu=8, group="g"), guaranteed("four", cpu=4, group="g"))
    rig.schedule()
    assert rig.info("four").in_turn

    rig.delete("eight", report=False)
    rig.now += 4
    rig.schedule()
    assert rig.cluster.nodes["n1"].ledger.states_before(rig.info("four")).settled


def test_a_restart_in_mid_burst_restores_the_order_of_the_binds(rig):
    rig.add_node("n1", (8, 8))
    rig.create(guaranteed("z", cpu=6), guaranteed("a", cpu=4))
    assert list(rig.schedule()) == ["z", "a"]

    restarted = Rig()
    restarted.add_node("n1", (8, 8))
    for name in sorted(rig.pods):
        restarted.cluster.put_pod(decoded(rig.pods[name], Pod))
    assert free_cpus(restarted) == free_cpus(rig) == (2, 4)

    restarted.create(guaranteed("next", cpu=1))
    restarted.schedule()
    assert restarted.info("next").placement.seq == 3


@pytest.mark.parametrize("text", ["", "{", "[]", '{"v":1,"seq":"x","zones":[]}', '{"v":9,"seq":1,"zones":[7],"x":1}'])
def test_a_pod_is_charged_whatever_its_placement_annotation_says(rig, text):
    rig.add_node("n1", (8, 8))
    rig.create(guaranteed("p", cpu=6, node="n1", annotations={PLACEMENT_ANNOTATION: text}))

    assert free_cpus(rig) == (2, 8)


def test_a_mirror_pod_is_matched_by_the_uid_of_its_static_pod(rig):
    node = rig.add_node("n1", (8, 8))
    static = guaranteed("etcd", cpu=6, node="n1", annotations={"kubernetes.io/config.mirror": "9f3a"})
    node.admit(static | {"metadata": {"uid": "9f3a"}})
    rig.report("n1")
    rig.create(static)

    assert states(rig).settled
    assert free_cpus(rig) == (2, 8)


def test_devices_that_split_at_random_are_charged_to_each_zone_at_their_most_until_the_report(rig):
    rig.add_node("n1", gpus=(4, 4), policy=replace(POLICY, topology=TopologyPolicy.RESTRICTED))
    rig.create(gpu_pod("wide", 6), gpu_pod("pair", 2))
    assert rig.schedule() == {"wide": "n1"}
    assert rig.reason("pair") is Reason.WAITING_FOR_TOPOLOGY

    rig.start("wide")
    whole_pair_left = 2 in rig.nodes["n1"].state.free_devices[0]
    assert rig.schedule() == ({"pair": "n1"} if whole_pair_left else {})


def test_an_unknown_kubelet_option_leaves_only_ample_room(rig):
    rig.add_node("n1", (8, 8), policy=replace(POLICY, cpu_options=(("novel", "true"),)))
    rig.create(guaranteed("small", cpu=2), guaranteed("wide", cpu=9))

    assert rig.schedule() == {"small": "n1"}
    assert rig.reason("wide") is Reason.WAITING_FOR_TOPOLOGY
    assert "novel" in rig.message("wide")


def test_nothing_is_kept_of_a_node_once_its_object_its_report_and_its_pods_have_gone(rig):
    rig.add_node("n1")
    rig.run(guaranteed("p"), "n1")
    rig.cluster.drop_node("n1")
    rig.cluster.drop_nrt("n1")
    rig.schedule()
    rig.delete("p", report=False)
    rig.schedule()

    assert rig.cluster.nodes == rig.cluster.slots == {}
