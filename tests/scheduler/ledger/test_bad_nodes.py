"""A node that gives no answer harms only itself."""

import pytest
from msgspec.structs import replace

from numafit.errors import SetupError
from numafit_scheduler.cache.events import ClusterEvent
from numafit_scheduler.effects.metrics import Metrics
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.pod import PLACEMENT_ANNOTATION
from testbed import container, pod
from testbed.paper import POLICY
from tests.scheduler.ledger.test_trust import FAULTS, mark_stale, refuse
from tests.scheduler.preemption.test_victims import carry_out, fill, nominations, victims
from tests.scheduler.rig import Rig, configured, guaranteed, topology_profile
from tests.scheduler.rules.manifests import plain


def wait(rig, seconds):
    rig.now += seconds
    return rig.schedule()


def beside_a_full_node(rig, **hardware):
    rig.add_node("n1", **hardware)
    rig.add_node("healthy", (8,))
    fill(rig, "healthy", low=(8, 0))


@FAULTS
def test_a_pod_waits_30_seconds_for_an_untrusted_node_and_then_preempts_on_a_healthy_one(rig, fault, words):
    beside_a_full_node(rig)
    fault(rig)
    rig.create(guaranteed("urgent", 8, priority=100))
    rig.schedule()
    wait(rig, 29)
    assert (rig.reason("urgent"), victims(rig)) == (Reason.WAITING_FOR_TOPOLOGY, [])

    wait(rig, 2)

    assert (rig.reason("urgent"), victims(rig)) == (Reason.UNSCHEDULABLE, ["low"])
    assert f"on 1, the wait of 30 s is over, and {words}" in rig.message("urgent")


def test_the_wait_is_the_nodes_so_a_later_pod_or_gang_does_not_wait_again(rig):
    beside_a_full_node(rig)
    mark_stale(rig)
    rig.schedule()
    wait(rig, 20)
    rig.cluster.drop_nrt("n1")  # another cause does not start it again
    wait(rig, 11)
    rig.add_group("g", 2)
    rig.create(*(guaranteed(f"m{index}", 4, group="g", priority=100) for index in range(2)))

    rig.schedule()

    assert victims(rig) == ["low"]


def test_a_node_that_comes_back_takes_the_pod_and_gets_a_whole_wait_next_time(rig):
    rig.add_node("n1")
    mark_stale(rig)
    rig.create(guaranteed("first"))
    rig.schedule()
    wait(rig, 31)
    assert rig.reason("first") is Reason.UNSCHEDULABLE

    rig.report("n1")
    assert rig.schedule() == {"first": "n1"}

    mark_stale(rig)
    rig.create(guaranteed("second"))
    rig.schedule()
    assert rig.reason("second") is Reason.WAITING_FOR_TOPOLOGY


@pytest.mark.parametrize("urgent", [guaranteed("urgent", 8, priority=100), plain("urgent", cpu="8", priority=100)])
def test_nothing_is_evicted_on_an_untrusted_node(rig, urgent):
    rig.add_node("n1", (8,))
    fill(rig, "n1", low=(8, 0))
    mark_stale(rig)
    rig.create(urgent)
    rig.schedule()
    wait(rig, 600)
    assert (rig.reason("urgent"), rig.preemptions) == (Reason.UNSCHEDULABLE, [])

    rig.report("n1")
    rig.schedule()
    assert victims(rig) == ["low"]


def test_pods_are_still_evicted_in_a_pool_that_needs_no_report(tmp_path):
    rig = Rig(configured(tmp_path, topology_profile(nodesWithoutTopology={"matchLabels": {"pool": "web"}})))
    rig.add_node("web", (8,), labels={"pool": "web"}, report=False)
    rig.run(plain("low", cpu="8"), "web")
    rig.cluster.drop_nrt("web")
    rig.create(guaranteed("urgent", 8, priority=100))

    rig.schedule()

    assert victims(rig) == ["low"]


def test_the_length_of_the_wait_is_an_arg_of_the_profile(tmp_path):
    rig = Rig(configured(tmp_path, topology_profile(topologyWaitSeconds=5), topology_profile("patient")))
    rig.add_node("n1", report=False)
    rig.create(guaranteed("hasty"), guaranteed("patient", schedulerName="patient"))
    rig.schedule()

    wait(rig, 6)

    assert (rig.reason("hasty"), rig.reason("patient")) == (Reason.UNSCHEDULABLE, Reason.WAITING_FOR_TOPOLOGY)
    with pytest.raises(SetupError, match="topologyWaitSeconds must be from 0 to"):
        configured(tmp_path, topology_profile(topologyWaitSeconds=-1))


def test_the_metrics_follow_the_pods_reason(rig):
    sample = Metrics(rig.planner, rig.queue).registry.get_sample_value
    rig.add_node("n1", report=False)
    rig.create(guaranteed("p"))

    def figures():
        held = [
            sample("numafit_scheduler_held_pods", {"reason": why})
            for why in (Reason.WAITING_FOR_TOPOLOGY, Reason.UNSCHEDULABLE)
        ]
        timed_out = sample("numafit_scheduler_timed_out_nodes", {"profile": "numafit"})
        return *held, sample("numafit_scheduler_pods_blocked_by_zones"), timed_out

    rig.schedule()
    assert figures() == (1, 0, 0, 0)
    wait(rig, 31)
    assert figures() == (0, 1, 1, 1)


def test_pods_that_have_given_up_on_a_dead_node_are_not_tried_as_others_come_and_go_there(rig):
    rig.add_node("n1", report=False)
    rig.create(guaranteed("p"))
    rig.schedule()
    wait(rig, 31)
    before = rig.attempts

    for _ in range(5):
        rig.create(plain("passer-by", node="n1"))
        rig.schedule()
        rig.delete("passer-by", report=False)
        wait(rig, 5)

    assert rig.attempts == before


def test_a_verdict_that_no_report_can_settle_does_not_hold_up_preemption(rig):
    beside_a_full_node(rig, cpus=(6, 6), policy=replace(POLICY, cpu_options=(("novel", "true"),)))
    rig.create(guaranteed("urgent", 8, priority=100))
    rig.schedule()
    assert rig.reason("urgent") is Reason.WAITING_FOR_TOPOLOGY

    wait(rig, 31)

    assert victims(rig) == ["low"]


def test_a_victim_that_never_goes_is_given_up_on_after_its_grace_period(rig):
    beside_a_full_node(rig, cpus=(8,))
    fill(rig, "n1", stuck=(8, -1))
    rig.create(guaranteed("urgent", 8, priority=100))
    rig.schedule()
    assert victims(rig) == ["stuck"]
    rig.update("stuck", metadata={"deletionGracePeriodSeconds": 120})
    carry_out(rig)
    rig.schedule()
    wait(rig, 149)
    assert rig.preemptions == []

    wait(rig, 2)

    assert (victims(rig), nominations(rig)) == (["low"], {"urgent": "healthy"})


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_preemptor_keeps_its_node_through_an_agents_restart_but_not_through_its_death(rig, comes_back):
    beside_a_full_node(rig, cpus=(8,))
    fill(rig, "n1", lowest=(8, -1))
    rig.create(guaranteed("urgent", 8, priority=100))
    rig.schedule()
    carry_out(rig)
    mark_stale(rig)
    rig.schedule()
    wait(rig, 20)
    assert rig.preemptions == []

    if comes_back:
        rig.delete("lowest")

    assert (wait(rig, 11), victims(rig)) == (({"urgent": "n1"}, []) if comes_back else ({}, ["low"]))


@pytest.mark.parametrize("fault", ["stale", "overdue", "missing"])
def test_the_ledger_of_a_node_whose_agent_is_dead_stays_as_small_as_its_pods(rig, fault):
    rig.add_node("n1")
    {"stale": mark_stale, "overdue": lambda _: None, "missing": lambda _: rig.cluster.drop_nrt("n1")}[fault](rig)
    rig.create(guaranteed("resident", node="n1"))
    rig.start("resident", report=False)
    for _ in range(200):
        rig.create(guaranteed("passer-by", node="n1"))
        rig.start("passer-by", report=False)
        wait(rig, 5)
        rig.delete("passer-by", report=False)
    wait(rig, 5)

    assert len(rig.cluster.nodes["n1"].ledger._entries) == 1


def test_a_kubelet_that_admits_nothing_gets_no_more_pods_until_it_answers(rig):
    rig.add_node("n1")
    rig.create(guaranteed("first"))
    assert rig.schedule() == {"first": "n1"}
    wait(rig, 61)

    rig.create(guaranteed("zoned"), plain("unzoned"))
    assert rig.schedule() == {}
    assert rig.reason("zoned") is rig.reason("unzoned") is Reason.UNSCHEDULABLE
    assert "the kubelet admits no pods" in rig.message("unzoned")

    rig.start("first")
    assert rig.schedule() == {"zoned": "n1", "unzoned": "n1"}


def test_a_pod_that_the_kubelet_has_passed_over_does_not_stop_its_node(rig):
    rig.add_node("n1")
    rig.create(guaranteed("ignored", node="n1"))
    rig.create(guaranteed("later", node="n1"))
    rig.start("later")
    wait(rig, 61)
    rig.create(guaranteed("p"))

    assert rig.schedule() == {"p": "n1"}


def test_a_refused_shape_is_tried_again_after_a_pause_that_doubles(rig):
    refuse(rig, "UnexpectedAdmissionError")
    for name, pause in (("second", 10), ("third", 20)):
        rig.create(guaranteed(name, 4))
        assert rig.schedule() == wait(rig, pause - 1) == {}
        assert wait(rig, 2) == {name: "n1"}
        rig.update(name, status={"phase": "Failed", "reason": "UnexpectedAdmissionError"})


def test_a_pod_that_is_refused_already_when_it_is_first_seen_is_noticed(rig):
    rig.add_node("n1")
    placed = {PLACEMENT_ANNOTATION: '{"v":1,"seq":1,"zones":[0]}'}
    refused = pod("refused", container(cpu=4, memory="1Gi"), node="n1", annotations=placed, schedulerName="numafit")
    rig.create(refused | {"status": {"phase": "Failed", "reason": "TopologyAffinityError"}})
    assert [event.pod.name for event in rig.cluster.review() if event.kind is ClusterEvent.POD_REFUSED] == ["refused"]

    rig.create(guaranteed("replacement", 4))
    assert rig.schedule() == {}


def test_a_pod_that_passes_for_anothers_mirror_does_not_make_the_report_overdue(rig):
    rig.add_node("n1")
    rig.run(guaranteed("real"), "n1")
    forged = guaranteed("forged", node="n1", annotations={"kubernetes.io/config.mirror": rig.info("real").uid})
    forged["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "1"}]
    rig.create(forged)
    rig.delete("forged")
    rig.schedule()
    wait(rig, 11)

    assert rig.cluster.nodes["n1"].distrust is None


def test_the_wait_is_bounded_though_the_node_that_cannot_be_predicted_is_busy(rig):
    rig.add_node("odd", (8, 8), policy=replace(POLICY, cpu_options=(("novel", "true"),)))
    rig.add_node("healthy", (16,))
    fill(rig, "healthy", low=(16, 0))
    rig.create(guaranteed("urgent", 9, priority=100))
    for index in range(30):  # for 20 minutes, a small job starts or ends every 20 s
        for change in (lambda name: rig.run(guaranteed(name), "odd"), rig.delete):
            change(f"job{index}")
            rig.schedule()
            rig.now += 20
            rig.schedule()

    assert (rig.reason("urgent"), victims(rig)) == (Reason.UNSCHEDULABLE, ["low"])
