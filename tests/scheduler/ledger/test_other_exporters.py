"""NRTs from RTE and NFD, which come once a minute and do not say whom they count."""

import pytest
from msgspec.structs import replace

from numafit.policy import TopologyPolicy
from numafit.zones import Holding
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.ledger.ledger import DEPARTED_SECONDS
from testbed import container, pod
from testbed.paper import GPU, POLICY
from tests.scheduler.ledger.exporters import EXPORTERS, koordinators, poll
from tests.scheduler.rig import guaranteed

TWO_POLLS = 131


@pytest.fixture(params=EXPORTERS)
def exporter(request):
    return request.param


def add_node(rig, exporter, cpus, *running, **hardware):
    rig.add_node("n1", cpus, report=False, **hardware)
    for manifest in running:
        rig.create(manifest | {"spec": manifest["spec"] | {"nodeName": "n1"}})
        rig.start(manifest["metadata"]["name"], report=False)
    poll(rig, exporter)
    rig.schedule()


def states(rig):
    rig.schedule()
    return rig.cluster.nodes["n1"].states


def test_a_burst_between_two_polls_fills_the_zones_and_no_more(rig, exporter):
    add_node(rig, exporter, (10, 10))
    rig.create(*(guaranteed(name, cpu=4) for name in "abcde"))

    assert list(rig.schedule()) == list("abcd")


def test_a_poll_clears_the_charges_of_the_pods_that_it_counts_and_no_others(rig, exporter):
    add_node(rig, exporter, (10, 10))
    rig.create(guaranteed("counted", cpu=4), guaranteed("late", cpu=4))
    rig.schedule()
    rig.start("counted", report=False)
    poll(rig, exporter)
    assert len(states(rig).flights) == 1

    rig.start("late", report=False)
    poll(rig, exporter)
    assert states(rig).settled


def test_room_that_a_pod_leaves_is_used_only_after_a_poll(rig, exporter):
    add_node(rig, exporter, (8, 2), guaranteed("old", cpu=8))
    rig.delete("old", report=False)
    rig.create(guaranteed("p", cpu=8))
    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)

    poll(rig, exporter)
    assert rig.schedule() == {"p": "n1"}


def test_a_report_is_overdue_only_after_two_polls(rig, exporter):
    add_node(rig, exporter, (8, 8))
    rig.create(guaranteed("uncounted", node="n1"))
    rig.start("uncounted", report=False)
    rig.schedule()
    rig.now += TWO_POLLS - 2
    assert states(rig)

    rig.now += 2
    rig.create(guaranteed("p"))
    assert rig.schedule() == {}
    assert "the NRT is overdue" in rig.message("p")


def replace_pod(rig, name):
    rig.delete(name, report=False)
    rig.create(guaranteed(name, cpu=4, node="n1"))
    rig.start(name, report=False)


def test_a_pod_that_replaces_its_namesake_is_charged_until_the_exporter_must_have_looked_again(rig, exporter):
    add_node(rig, exporter, (8, 8), guaranteed("web-0", cpu=4))
    replace_pod(rig, "web-0")
    assert len(states(rig).flights) == 1

    rig.now += TWO_POLLS
    assert states(rig).settled


def test_time_clears_only_the_charges_that_are_old_enough(rig, exporter):
    add_node(rig, exporter, (8, 8), guaranteed("web-0", cpu=4))
    replace_pod(rig, "web-0")
    rig.schedule()
    rig.now += TWO_POLLS - 2
    replace_pod(rig, "web-0")
    rig.schedule()
    rig.now += 2

    assert len(states(rig).flights) == 1


def test_a_pod_that_no_poll_ever_saw_is_not_charged_for_ever(rig, exporter):
    add_node(rig, exporter, (8, 2))
    rig.create(guaranteed("brief", cpu=8))
    rig.schedule()
    rig.delete("brief", report=False)
    rig.create(guaranteed("p", cpu=8))
    assert rig.schedule() == {}

    rig.now += TWO_POLLS
    assert rig.schedule() == {"p": "n1"}


def test_a_poll_that_lacks_a_pod_just_deleted_may_be_older_than_its_admission(rig, exporter):
    add_node(rig, exporter, (8, 6), guaranteed("old", cpu=4))
    rig.create(guaranteed("brief", cpu=2, node="n1"))
    rig.delete("brief", report=False)
    rig.delete("old", report=False)
    poll(rig, exporter)
    rig.create(guaranteed("p", cpu=8))
    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)

    rig.now += DEPARTED_SECONDS
    assert rig.schedule() == {"p": "n1"}


def test_a_name_in_the_fingerprint_does_not_show_that_the_pod_has_its_devices_yet(rig):
    add_node(rig, "nfd", (8, 8), gpus=(3, 1))
    rig.create(*(pod(name, container(extra={GPU: 2}), schedulerName="numafit") for name in ("first", "second")))
    assert rig.schedule() == {"first": "n1"}

    poll(rig, "nfd", also=[(rig.pods["first"], Holding())])
    assert rig.schedule() == {}


def test_totals_that_happen_to_agree_do_not_overrule_a_fingerprint(rig):
    node = rig.add_node("n1", (8, 6), report=False)
    unheard_of = guaranteed("deleted-before-the-start", cpu=4)
    unheard_of["metadata"]["uid"] = "1-2"
    node.admit(unheard_of)
    poll(rig, "rte", also=[(unheard_of, node.pods["1-2"])])
    rig.create(guaranteed("alike", cpu=4, node="n1"))

    assert len(states(rig).flights) == 1


def test_a_fingerprint_that_never_matches_gives_way_to_the_totals(rig):
    rig.add_node("n1", (8, 8), report=False)
    rig.create(guaranteed("p", cpu=4, node="n1"))
    rig.start("p", report=False)
    poll(rig, "nfd", also=[(pod("static-without-mirror", container()), Holding())])
    assert not states(rig).settled

    rig.now += TWO_POLLS
    assert states(rig).settled


def test_totals_do_not_vouch_for_a_pod_when_they_add_up_without_it_too(rig):
    add_node(rig, "no-fingerprint", (8, 8), guaranteed("x", cpu=6), guaranteed("y", cpu=4))
    rig.create(guaranteed("new", cpu=4, node="n1"))
    rig.delete("x", report=False)
    poll(rig, "no-fingerprint")  # the kubelet has released x, and not yet admitted the new pod
    rig.delete("y", report=False)

    assert len(states(rig).flights) == 1


def test_what_an_old_kubelet_still_lists_for_a_finished_pod_makes_no_pod_unschedulable(rig):
    add_node(rig, "nfd", (8, 2), guaranteed("job", cpu=8))
    (holding,) = rig.nodes["n1"].pods.values()
    rig.finish("job", report=False)
    poll(rig, "nfd", also=[(rig.pods["job"], holding)])
    rig.schedule()
    rig.now += TWO_POLLS
    rig.create(guaranteed("p", cpu=8))

    assert (rig.schedule(), rig.reason("p")) == ({}, Reason.WAITING_FOR_TOPOLOGY)


def test_what_an_init_container_may_still_hold_stays_charged(rig, exporter):
    add_node(rig, exporter, (12, 12), guaranteed("greedy", cpu=2, init=[container("setup", 8, "1Gi")]))
    rig.run(guaranteed("filler", cpu=8), "n1")
    poll(rig, exporter)
    rig.now += 1000
    rig.create(guaranteed("p", cpu=6))
    assert rig.cluster.nodes["n1"].ledger.report.state.amounts(0)["cpu"].available == 10
    assert rig.schedule() == {}

    rig.delete("greedy", report=False)
    poll(rig, exporter)
    assert rig.schedule() == {"p": "n1"}


def test_restricted_keeps_a_narrow_pod_out_of_the_memory_group_that_a_wide_pod_has_made(rig):
    restricted = replace(POLICY, topology=TopologyPolicy.RESTRICTED)
    rig.add_node("n1", (8, 8), memory_gib=16, policy=restricted, report=False)
    rig.create(guaranteed("wide", cpu=10, memory="20Gi", node="n1"))
    rig.start("wide", report=False)
    nrt = rig.nodes["n1"].nrt()  # split as the kubelet splits it, which is what NFD shows
    rig.put_nrt(nrt | {"attributes": []})
    rig.create(guaranteed("narrow", cpu=2))

    assert rig.schedule() == {}


def test_a_member_that_waits_for_its_turn_does_not_spoil_the_fingerprint(rig):
    add_node(rig, "nfd", (8, 4))
    rig.add_group("g", 2)
    rig.create(guaranteed("eight", cpu=8, group="g"), guaranteed("four", cpu=4, group="g"))
    rig.schedule()
    rig.create(pod("log", container(), node="n1"))
    for name in ("eight", "log"):
        rig.start(name, report=False)
    poll(rig, "nfd")
    rig.schedule()

    assert rig.cluster.nodes["n1"].ledger.states_before(rig.info("four")).settled


def test_a_format_that_is_too_new_is_read_by_its_standard_fields(rig):
    rig.add_node("n1", (8, 8), report=False)
    rig.run(guaranteed("old", cpu=6), "n1")
    nrt = rig.nodes["n1"].nrt()
    for attribute in nrt["attributes"]:
        if attribute["name"].startswith("numafit/"):
            attribute["value"] = "2"
    rig.put_nrt(nrt)
    rig.create(guaranteed("ten", cpu=10), guaranteed("eight", cpu=8))

    assert rig.schedule() == {"eight": "n1"}
    assert rig.info("eight").placement.zones == (1,)


def test_charges_carry_over_when_the_agent_replaces_another_exporter_and_back(rig, exporter):
    add_node(rig, exporter, (8, 8), guaranteed("old", cpu=6))
    rig.create(guaranteed("flying", cpu=6))
    rig.schedule()

    rig.report("n1")
    assert len(states(rig).flights) == 1
    poll(rig, exporter)
    assert len(states(rig).flights) == 1


def test_koordinators_nrt_takes_no_zoned_pods_and_the_message_says_what_to_do(rig):
    rig.put_nrt(koordinators(rig.add_node("n1", report=False)))
    rig.create(guaranteed("zoned", cpu=4), pod("plain", container(), schedulerName="numafit"))

    assert rig.schedule() == {"plain": "n1"}
    assert all(word in rig.message("zoned") for word in ("Koordinator", "NodeTopologyReport", "numafit-agent"))


def test_the_agent_is_trusted_though_koordinators_marks_are_still_on_the_nrt(rig):
    paper = rig.add_node("n1", report=False)
    rig.put_nrt(paper.nrt() | {"metadata": koordinators(paper)["metadata"]})
    rig.create(guaranteed("zoned", cpu=4))

    assert rig.schedule() == {"zoned": "n1"}
