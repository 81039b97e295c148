"""No unit can stall the loop, and no event can end it."""

import itertools
import json

import pytest

from numafit.kube.objects import Pod
from numafit.kube.salvage import decode_object
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.rules.pods.ports import Ports
from testbed import container, pod
from tests.scheduler.effort import calls
from tests.scheduler.preemption.test_victims import carry_out, nominations, victims
from tests.scheduler.rig import Rig, guaranteed
from tests.scheduler.rules.manifests import (
    REQUIRED,
    apart,
    claim,
    mounts,
    plain,
    put,
    spread,
    storage_class,
    term,
    volume,
)


def crowded(nodes, pods, **options):
    rig = Rig(**options)
    for node in range(nodes):
        rig.add_node(f"n{node}", (pods // 2, pods // 2), memory_gib=64)
        for index in range(pods):
            rig.create(guaranteed(f"low-{node}-{index}", node=f"n{node}", priority=index % 3))
            rig.start(f"low-{node}-{index}", report=False)
        rig.report(f"n{node}")
    rig.schedule()
    return rig


def ticking(rig, seconds=0.001):
    """Each look at the CPU clock takes this long."""
    ticks = itertools.count()
    rig.cluster.time_limit.cpu_clock = lambda: next(ticks) * seconds
    return rig


@pytest.mark.parametrize("for_a_port", [False, True])
def test_the_search_for_victims_is_linear_in_a_nodes_pods(for_a_port):
    def cost(pods):
        rig = crowded(2, pods)
        urgent = guaranteed("urgent", 4, priority=10)
        if for_a_port:
            urgent["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
            for node in rig.nodes:
                rig.run(plain(f"holder-{node}", cpu="0", ports=[{"hostPort": 80}], priority=5), node)
        rig.create(urgent)
        count = calls(rig.schedule)
        assert len(victims(rig)) == 4 + for_a_port
        return count

    assert cost(96) < 5 * cost(24)


def large_preemption():
    rig = ticking(crowded(12, 8, slice_seconds=0.005))
    rig.add_group("g", 20)
    rig.create(*(guaranteed(f"m{index}", 4, group="g", priority=10) for index in range(20)))
    for _ in range(12):
        rig.step()
    assert rig.preemptions == []
    return rig


def test_other_pods_are_bound_while_a_gangs_victims_are_sought():
    rig = large_preemption()
    rig.create(plain("passer-by", cpu="0"))

    while not rig.step():
        assert rig.preemptions == []

    rig.schedule()
    assert len(victims(rig)) == 80


def test_a_search_takes_in_what_has_changed_while_it_was_paused():
    rig = large_preemption()
    (search,) = rig.cycle.searches
    rig.put_node(rig.nodes["n0"].node(unschedulable=True))
    rig.cluster.drop_node("n1")

    rig.schedule()

    assert sorted(set(nominations(rig).values())) == sorted(rig.nodes.keys() - {"n0", "n1"})
    leaving = victims(rig)
    carry_out(rig)
    for name in leaving:
        rig.delete(name)
    rig.now += 5
    assert len(rig.schedule()) == len(search.members) == 20


def test_a_search_ends_with_its_unit():
    rig = large_preemption()
    rig.delete("m0")

    rig.schedule()

    assert (rig.preemptions, rig.reason("m1")) == ([], Reason.WAITING_FOR_GANG)


@pytest.mark.parametrize("way", ["created", "ungated", "elastic", "elastic without room", "standby"])
def test_a_gangs_arrival_is_linear_in_its_members(way):
    def cost(size):
        rig = Rig()
        for index in range(0 if way == "elastic without room" else 10):
            rig.add_node(f"n{index}")
        rig.add_group("g", 1 if "elastic" in way else size)
        gates = [{"name": "quota"}] * (way == "ungated")
        members = [plain(f"m{index}", group="g", cpu="1m", schedulingGates=gates) for index in range(size)]
        rig.create(*members * bool(gates))

        def arrive():
            for member in members:
                rig.update(member["metadata"]["name"], spec={"schedulingGates": []}) if gates else rig.create(member)
                rig.queue.absorb(rig.cluster.review()) if way == "standby" else rig.schedule()

        count = calls(arrive)
        rig.now += 1
        rig.schedule()
        assert all(rig.node_of(name) or (way == "elastic without room" and rig.reason(name)) for name in rig.pods)
        return count

    assert cost(600) < 4.5 * cost(150)


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("is_bound", [True, False])
def test_members_that_each_have_a_claim_are_planned_like_members_that_share_one(fits, is_bound):
    def cost(own):
        rig = Rig()
        for index in range(20):
            rig.add_node(f"n{index}", (8, 8))
        size = 40 if fits else 41
        names = [f"data-{index}" for index in range(size)]
        put(rig, storage_class("csi", "disk.example.com"), volume("shared"), claim("shared", bound_to="shared"))
        for name in names:
            put(rig, *([volume(name), claim(name, bound_to=name)] if is_bound else [claim(name, kind="csi")]))
        rig.add_group("g", size)
        rig.create(*(guaranteed(name, 8, group="g", volumes=mounts(name if own else "shared")) for name in names))
        rig.cluster.review()
        plans = []
        count = calls(lambda: plans.append(rig.planner.plan(rig.cluster.gangs["default/g"])))
        assert len(plans[0].placements) == 40 * fits
        return count

    assert cost(own=True) < 2 * cost(own=False)


def test_members_whose_volumes_lie_on_different_nodes_are_not_taken_for_alike(rig):
    for name in "ab":
        rig.add_node(name, (8,))
    put(rig, volume("anywhere"), volume("on-a", node="a"), *(claim(n, bound_to=n) for n in ("anywhere", "on-a")))
    rig.add_group("g", 2)
    rig.create(*(guaranteed(name, 8, group="g", volumes=mounts(name)) for name in ("anywhere", "on-a")))

    assert rig.schedule() == {"anywhere": "b", "on-a": "a"}


def many_constraints():
    terms = [{"matchExpressions": [{"key": f"key-{n}", "operator": "DoesNotExist"}]} for n in range(300)]
    constraints = [spread(f"app-{n}", "kubernetes.io/hostname")[0] for n in range(300)]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    return plain("monster", topologySpreadConstraints=constraints, affinity=affinity)


def many_terms(name="monster", **spec):
    terms = [term("x", f"key-{n}", labelSelector={"matchLabels": {f"label-{n}": "x"}}) for n in range(1000)]
    return plain(name, affinity=apart(*terms), **spec)


@pytest.mark.parametrize("monster", [many_constraints, many_terms])
def test_a_pod_that_takes_too_long_to_plan_is_held_with_a_message_and_others_go_on(rig, monster):
    ticking(rig).add_node("n")
    rig.create(monster(), plain("ordinary"))

    assert rig.schedule() == {"ordinary": "n"}
    for _ in range(4):
        rig.now += 1
        rig.schedule()

    assert rig.reason("monster") is Reason.SCHEDULER_ERROR
    assert "planning takes more than its budget of 0.2 s" in rig.message("monster")
    before = rig.attempts
    for _ in range(60):
        rig.now += 1
        rig.schedule()
    assert rig.attempts - before <= 6


def test_a_pod_of_a_thousand_containers_is_planned_or_held(rig):
    for index in range(20):
        rig.add_node(f"n{index}", (64, 64))
    containers = [container(f"c{index}", "10m", "1Mi") for index in range(1000)]
    rig.create(pod("monster", *containers, schedulerName="numafit"), plain("ordinary"))

    assert "ordinary" in rig.schedule()


def test_a_placed_pods_terms_cost_other_pods_no_pass_over_the_nodes():
    def cost(nodes):
        rig = Rig()
        for index in range(nodes):
            rig.add_node(f"n{index}", report=False)
        rig.create(plain("monster", node="n0", affinity=apart(*(term("x", f"key-{n}") for n in range(300)))))
        rig.schedule()
        rig.create(plain("p", "x"))
        return calls(rig.schedule)

    assert cost(100) < 1.2 * cost(10)


def test_an_event_that_raises_is_counted_and_the_rest_of_its_batch_takes_effect(rig, monkeypatch):
    rig.add_node("n")
    for name, port in (("poison", 80), ("holder", 81)):
        rig.run(plain(name, ports=[{"hostPort": port}]), "n")
    rig.create(plain("waiting", ports=[{"hostPort": 81}]))
    rig.schedule()
    monkeypatch.setattr(Ports, "should_requeue", lambda self, pod, event: 1 / (event.pod.name != "poison"))

    rig.delete("poison")
    rig.delete("holder")
    rig.create(plain("new"))

    assert rig.step() | rig.step() == {"waiting": "n", "new": "n"}
    assert rig.errors == ["event"]


def test_an_error_after_a_plan_leaves_nothing_charged(rig, monkeypatch):
    rig.add_node("n")
    rig.create(guaranteed("p"))
    with monkeypatch.context() as broken:
        broken.setattr(rig.cycle.post_filter, "mark", lambda *_: 1 / 0)
        rig.step()
    assert (rig.errors.pop(), rig.reason("p"), rig.cluster.nodes["n"].pods) == ("planning", Reason.SCHEDULER_ERROR, {})

    rig.now += 2
    assert rig.schedule() == {"p": "n"}


def test_a_pod_with_a_field_that_cannot_be_read_counts_on_its_node_and_is_not_placed(rig):
    rig.add_node("n", (8,))
    for name, node in (("running", "n"), ("pending", "")):
        manifest = plain(name, cpu="7", node=node, tolerations=[{"key": 7}])
        manifest["metadata"]["uid"] = name
        rig.cluster.put_pod(decode_object(json.dumps(manifest).encode(), Pod))
    rig.create(plain("p", cpu="4"))

    assert rig.schedule() == {}
    assert (rig.reason("p"), rig.reason("pending")) == (Reason.UNSCHEDULABLE, Reason.UNSUPPORTED)
    assert "the field spec.tolerations[0].key cannot be read" in rig.message("pending")


def test_nothing_is_evicted_on_a_node_that_went_stale_while_the_search_was_paused():
    for steps in range(1, 12):
        rig = ticking(crowded(3, 4, slice_seconds=0.001))
        rig.add_group("g", 3)
        rig.create(*(plain(f"m{index}", cpu="4", group="g", priority=10) for index in range(3)))
        for _ in range(steps):
            rig.step()
        if rig.cycle.searches:
            rig.report("n0", stale="the agent has stopped")
            rig.schedule()
            assert victims(rig) == [], steps


def test_nobody_is_evicted_for_a_pod_that_got_room_while_its_search_waited():
    rig = ticking(crowded(30, 2, slice_seconds=0.02))
    rig.create(guaranteed("urgent", 1, priority=10))
    rig.step()
    rig.queue.back_off(rig.info("urgent"), 1)  # as after an attempt that was slow
    assert rig.cycle.searches
    rig.add_node("new")

    rig.schedule()

    assert victims(rig) == []


def test_an_elastic_gangs_spare_members_do_not_stall_the_loop():
    rig = crowded(8, 20)
    rig.add_group("g", 1)
    for name in rig.nodes:
        rig.run(plain(f"on-{name}", "worker", group="g", cpu="0", priority=10), name)
    rig.schedule()
    spec = {"group": "g", "priority": 10, "affinity": apart(term("worker"))}
    rig.create(*(plain(f"m{index}", "worker", cpu="1", **spec) for index in range(100)))
    rig.cycle.absorb()

    assert calls(rig.step) < 10 * calls(lambda: rig.planner.plan(rig.cluster.gangs["default/g"]))


def test_a_large_reservation_does_not_make_an_ordinary_pod_dearer():
    def cost(size):
        rig = Rig()
        for node in range(size):
            rig.add_node(name := f"n{node}", (8, 8))
            rig.run(guaranteed(f"low-{node}", 6), name)
            rig.run(guaranteed(f"fixed-{node}", 3, priority=100), name)
        rig.add_group("g", size)
        rig.create(*(guaranteed(f"m{index}", 8, group="g", priority=10) for index in range(size)))
        rig.schedule()
        assert len(nominations(rig)) == size
        rig.add_node("spare", (16,))
        rig.run(guaranteed("busy", 14, priority=100), "spare")
        rig.cycle.absorb()
        rig.create(guaranteed("ordinary", 2))
        count = calls(lambda: rig.planner.plan(rig.info("ordinary")))
        assert rig.info("ordinary").node == "spare"
        return count

    assert cost(40) - cost(4) < 36 * 30  # a few calls for each reserved node, where confirming one takes a thousand


def test_a_preemption_costs_the_same_however_many_reservations_have_anti_affinity():
    def cost(reservations):
        rig = crowded(48, 2)
        spec = {"cpu": "1", "priority": 10, "affinity": apart(term("web"))}
        rig.create(*(plain(f"web-{index}", "web", **spec) for index in range(reservations)))
        rig.schedule()
        rig.create(plain("last", "web", **spec))
        return calls(rig.schedule)

    assert cost(24) < 2 * cost(2)
