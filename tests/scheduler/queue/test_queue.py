"""The order in which units are tried, what wakes an unschedulable one, and what does not."""

import gc
import weakref

import pytest

from numafit_scheduler.config import GANGS, Config, GangArgs, Profile
from numafit_scheduler.effects.metrics import Metrics
from numafit_scheduler.framework.rule import Reason
from tests.scheduler.rig import Rig, guaranteed


def pinned_to(name):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def full_node(rig, name="n", **options):
    rig.add_node(name, cpus=(8, 0), **options)
    rig.run(guaranteed(f"on-{name}", 8, priority=1000), name)


def churn(rig, node, cpu=1):
    rig.run(guaranteed("passer-by", cpu), node)
    rig.schedule()
    rig.delete("passer-by")
    rig.schedule()


def test_priority_comes_first_and_then_age(rig):
    rig.add_node("n")
    rig.add_group("g", 1)
    rig.create(guaranteed("old"), guaranteed("member", group="g"), guaranteed("new"), guaranteed("high", priority=1))

    assert list(rig.schedule()) == ["high", "old", "member", "new"]


def test_freed_room_goes_to_the_first_in_line_and_the_rest_are_not_tried(rig):
    full_node(rig)
    rig.create(*(guaranteed(f"low{index}", 8) for index in range(50)), guaranteed("high", 8, priority=1))
    rig.schedule()
    before = rig.attempts

    rig.finish("on-n")

    assert rig.schedule() == {"high": "n"}
    assert rig.attempts == before + 1


def test_a_gated_pod_is_not_tried_until_its_last_gate_is_lifted(rig):
    rig.add_node("n")
    rig.create(guaranteed("p", schedulingGates=[{"name": "a"}, {"name": "b"}]))
    rig.update("p", spec={"schedulingGates": [{"name": "b"}]})
    assert (rig.schedule(), rig.attempts) == ({}, 0)

    rig.update("p", spec={"schedulingGates": []})

    assert rig.schedule() == {"p": "n"}


def test_churn_that_cannot_help_costs_an_unschedulable_pod_no_attempt(rig):
    rig.add_node("small", cpus=(4, 4))
    rig.add_node("large", cpus=(16, 16))
    full_node(rig, "chosen", labels={"pool": "a"})
    rig.create(guaranteed("wide", 17), guaranteed("choosy", 8, nodeSelector={"pool": "a"}))
    rig.schedule()
    before = rig.attempts

    for node in ("small", "large") * 3:
        churn(rig, node)
        rig.put_node(rig.nodes[node].node())
        rig.update("wide", status={"conditions": [{"type": "PodScheduled", "status": "False", "message": node}]})

    assert (rig.schedule(), rig.attempts) == ({}, before)


def test_a_pod_wakes_for_a_new_node_once_that_has_its_report(rig):
    rig.create(guaranteed("p", 4))
    assert rig.schedule() == {}
    assert rig.reason("p") is Reason.UNSCHEDULABLE

    rig.add_node("n", report=False)
    assert rig.schedule() == {}
    assert rig.reason("p") is Reason.WAITING_FOR_TOPOLOGY

    rig.report("n")
    assert rig.schedule() == {"p": "n"}


def test_a_pod_wakes_when_a_node_is_uncordoned(rig):
    node = rig.add_node("n", spec={"unschedulable": True})
    rig.create(guaranteed("p"))
    assert rig.schedule() == {}

    rig.put_node(node.node())

    assert rig.schedule() == {"p": "n"}


@pytest.mark.parametrize("first", ["status", "report"])
def test_a_pod_wakes_whichever_news_of_freed_room_comes_last(rig, first):
    full_node(rig)
    rig.create(guaranteed("p", 8))
    rig.schedule()
    rig.nodes["n"].release(rig.info("on-n").uid)
    news = {"status": lambda: rig.update("on-n", status={"phase": "Succeeded"}), "report": lambda: rig.report("n")}

    news.pop(first)()
    assert rig.schedule() == {}
    news.popitem()[1]()
    assert rig.schedule() == {"p": "n"}


def test_a_pod_pinned_to_a_full_node_wakes_when_a_pod_there_ends(rig):
    full_node(rig)
    rig.add_node("elsewhere")
    rig.create(guaranteed("p", 8, affinity=pinned_to("n")))
    assert rig.schedule() == {}

    rig.finish("on-n")

    assert rig.schedule() == {"p": "n"}


def test_a_rule_that_only_narrowed_an_earlier_members_choice_wakes_the_gang(rig):
    """The worker is rejected for the node that the launcher took, but it is the launcher's other node that frees."""
    rig.add_node("shared", cpus=(8, 0), labels={"launchers": "yes", "workers": "yes"})
    full_node(rig, "launchers-only", labels={"launchers": "yes"})
    rig.add_group("g", 2)
    for role in ("launchers", "workers"):
        rig.create(guaranteed(role, 8, group="g", nodeSelector={role: "yes"}))
    assert rig.schedule() == {}
    assert 'for "workers"' in rig.message("workers")

    rig.finish("on-launchers-only")

    assert rig.schedule() == {"launchers": "launchers-only", "workers": "shared"}


def test_an_event_between_a_plan_and_its_parking_is_not_lost(rig):
    full_node(rig)
    rig.create(guaranteed("p", 8))
    rig.queue.absorb(rig.cluster.review())
    unit = rig.queue.pop()
    failures = rig.planner.plan(unit).failures

    rig.finish("on-n")
    rig.queue.pool.add(unit, failures, rig.now)

    assert rig.schedule() == {"p": "n"}


def test_the_safety_net_finds_a_pod_whose_event_was_lost_and_counts_it(rig):
    metrics = Metrics(rig.planner, rig.queue)
    full_node(rig)
    rig.create(guaranteed("p", 8))
    rig.schedule()
    rig.finish("on-n")
    rig.cluster.review()  # and the queue is not told
    rig.now += 299
    assert rig.queue.pop() is None

    rig.now += 2
    decision = rig.cycle.step()
    metrics.count_attempt(decision, decision.attempt)

    assert metrics.registry.get_sample_value("numafit_scheduler_rescued_pods_total") == 1


def test_only_pods_that_fit_a_nodes_totals_count_as_blocked_by_zones(rig):
    metrics = Metrics(rig.planner, rig.queue)
    rig.add_node("n", cpus=(3, 3))
    rig.create(guaranteed("split", 4), guaranteed("too-large", 7), guaranteed("member", 4, group="missing"))
    rig.create(guaranteed("gated", schedulingGates=[{"name": "a"}]))

    rig.schedule()

    sample = metrics.registry.get_sample_value
    assert sample("numafit_scheduler_pods_blocked_by_zones") == 1
    assert [
        sample("numafit_scheduler_held_pods", {"reason": why})
        for why in (Reason.UNSCHEDULABLE, Reason.WAITING_FOR_GANG)
    ] == [2, 1]
    assert [sample("scheduler_pending_pods", {"queue": queue}) for queue in ("unschedulable", "gated")] == [3, 1]


def test_a_standby_does_not_keep_the_pods_that_have_come_and_gone(rig):
    pods = []
    for _ in range(300):
        rig.create(guaranteed("p"))
        pods.append(weakref.ref(rig.info("p")))
        rig.queue.absorb(rig.cluster.review())
        rig.delete("p")
        rig.queue.absorb(rig.cluster.review())

    gc.collect()

    assert sum(pod() is not None for pod in pods) < 100


def backing_off(size=3, present=3, **args):
    """A gang with room for all but one of its members, on a node where small pods come and go."""
    rig = Rig(Config((Profile(given_args={GANGS: GangArgs(**args)}),)))
    rig.add_node("n", cpus=(2 * size - 1, 2), memory_gib=64)
    rig.run(guaranteed("blocker", 2), "n")
    rig.add_group("g", size)
    rig.create(*(guaranteed(f"m{index}", 2, group="g") for index in range(present)))
    assert rig.schedule() == {}
    return rig


def attempts_during_churn(rig):
    before = rig.attempts
    for _ in range(5):
        churn(rig, "n")
    return rig.attempts - before


def test_without_backoff_a_gang_is_tried_whenever_room_frees():
    assert attempts_during_churn(backing_off()) >= 5


def test_a_gang_in_backoff_is_not_tried_and_blocks_nobody():
    rig = backing_off(pod_group_backoff_seconds=10)

    assert attempts_during_churn(rig) == 0
    rig.create(guaranteed("small", 1))
    assert rig.schedule() == {"small": "n"}


def test_room_that_frees_during_backoff_is_taken_when_that_ends():
    rig = backing_off(pod_group_backoff_seconds=10)
    rig.now += 9
    rig.finish("blocker")
    assert rig.schedule() == {}

    rig.now += 1.1

    assert len(rig.schedule()) == 3


def test_a_gang_that_is_still_being_created_does_not_back_off():
    rig = backing_off(present=2, pod_group_backoff_seconds=10)
    rig.finish("blocker")

    rig.create(guaranteed("last", 2, group="g"))

    assert len(rig.schedule()) == 3


@pytest.mark.parametrize(("size", "backs_off"), [(9, True), (10, False)])
def test_a_gang_that_lacks_at_most_a_tenth_of_its_members_does_not_back_off(size, backs_off):
    rig = backing_off(size, size, pod_group_backoff_seconds=10)

    assert (attempts_during_churn(rig) == 0) == backs_off
