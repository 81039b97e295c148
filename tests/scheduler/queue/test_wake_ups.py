"""A change to a node wakes the pods that it could help, and old pods cannot starve new ones."""

import pytest

from testbed.paper import GPU
from tests.scheduler.effort import calls
from tests.scheduler.preemption.test_victims import fill, victims
from tests.scheduler.rig import Rig, guaranteed
from tests.scheduler.rules.manifests import ZONE, apart, claim, mounts, near, plain, put, spread, term, volume

TAINT, OTHER_TAINT = ({"key": key, "effect": "NoSchedule"} for key in ("gpu", "other"))
TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}


def change(rig, name, labels=None, allocatable=None, **spec):
    node = rig.nodes[name].node(**spec)
    node["metadata"]["labels"] = node["metadata"]["labels"] | (labels or {})
    node["status"]["allocatable"] = node["status"]["allocatable"] | (allocatable or {})
    rig.put_node(node)
    return rig.schedule()


def with_waiting_pods(copies):
    rig = Rig()
    rig.add_node("n", (4, 4), spec={"taints": [TAINT]})
    put(rig, volume("disk", node="gone"), claim("data", bound_to="disk"))
    for copy in range(copies):
        rig.create(
            guaranteed(f"too-large-{copy}", 9, **TOLERANT),
            guaranteed(f"too-wide-{copy}", 5, **TOLERANT),
            guaranteed(f"gpu-{copy}", gpus=1, **TOLERANT),
            plain(f"selector-{copy}", nodeSelector={"pool": "a"}, **TOLERANT),
            plain(f"intolerant-{copy}"),
            plain(f"volume-{copy}", volumes=mounts("data"), **TOLERANT),
            plain(f"affinity-{copy}", affinity=near(term("nobody")), **TOLERANT),
        )
    assert rig.schedule() == {}
    return rig


def useless_changes(rig):
    for labels, allocatable, spec in [
        ({"unrelated": "1"}, {}, {}),
        ({"pool": "b"}, {}, {}),
        ({}, {}, {"taints": [TAINT, OTHER_TAINT]}),
        ({}, {"ephemeral-storage": "1"}, {"taints": [TAINT, OTHER_TAINT]}),
        ({}, {"ephemeral-storage": "1"}, {"taints": [TAINT, OTHER_TAINT], "unschedulable": True}),
        ({}, {"ephemeral-storage": "1"}, {"taints": [TAINT, OTHER_TAINT]}),
    ]:
        change(rig, "n", labels, allocatable, **{"taints": [TAINT]} | spec)


def test_an_update_that_helps_no_waiting_pod_has_none_of_them_tried():
    rig = with_waiting_pods(1)
    before = rig.attempts

    change(rig, "n", allocatable={"ephemeral-storage": "1Ti"}, taints=[TAINT])
    useless_changes(rig)

    assert rig.attempts == before


def test_an_update_to_a_label_costs_the_same_however_many_pods_are_with_waiting_pods():
    def cost(rig):
        return calls(lambda: [change(rig, "n", labels, taints=[TAINT]) for labels in ({"x": "1"}, {"pool": "b"})])

    assert cost(with_waiting_pods(50)) <= 1.1 * cost(with_waiting_pods(1))


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ({"labels": {"pool": "a"}}, "selector-0"),
        ({"taints": []}, "intolerant-0"),
        ({"allocatable": {GPU: "1"}}, "gpu-0"),
        ({"labels": {"kubernetes.io/hostname": "gone"}}, "volume-0"),
    ],
)
def test_an_update_wakes_the_pod_that_it_helps(update, expected):
    assert change(with_waiting_pods(1), "n", **{"taints": [TAINT]} | update) == {expected: "n"}


def test_a_pod_is_bound_whichever_of_its_obstacles_goes_last():
    for last in ("room", "label", "taint"):
        rig = Rig()
        rig.add_node("n", (8,), spec={"taints": [TAINT]})
        fill(rig, "n", fixed=(8, 100))
        rig.create(guaranteed("p", 8, nodeSelector={"pool": "a"}))
        rig.schedule()
        change(rig, "n", {} if last == "label" else {"pool": "a"}, taints=[TAINT] * (last == "taint"))
        if last != "room":
            rig.delete("fixed")
        assert rig.schedule() == {}

        if last == "room":
            rig.delete("fixed")
        assert change(rig, "n", {"pool": "a"}) == {"p": "n"}


def test_an_update_that_lets_a_pod_onto_a_full_node_lets_it_preempt_there(rig):
    rig.add_node("n", (8,), spec={"unschedulable": True})
    fill(rig, "n", low=(8, 0))
    rig.create(guaranteed("urgent", 8, priority=5))
    rig.schedule()

    change(rig, "n")

    assert victims(rig) == ["low"]


@pytest.mark.parametrize(
    "constraint", [{"affinity": apart(term("web", ZONE))}, {"topologySpreadConstraints": spread("web")}]
)
def test_a_label_on_one_node_can_help_a_pod_onto_another(rig, constraint):
    rig.add_node("wanted", labels={ZONE: "a"})
    rig.add_node("other", labels={ZONE: "a"}, spec={"taints": [TAINT]})
    rig.add_node("empty", labels={ZONE: "b"}, spec={"taints": [TAINT]})
    rig.run(plain("resident", "web"), "other")
    rig.create(plain("p", "web", **constraint))
    assert rig.schedule() == {}

    assert change(rig, "other", {ZONE: "b"}, taints=[TAINT]) == {"p": "wanted"}


def test_a_new_node_is_not_taken_for_the_one_that_had_its_slot(rig):
    rig.add_node("old", report=False)
    rig.create(guaranteed("p", 8))
    rig.schedule()
    rig.now += 31
    rig.schedule()
    slot = rig.cluster.nodes["old"].slot
    rig.cluster.drop_node("old")
    rig.schedule()

    rig.add_node("new")

    assert (rig.schedule(), rig.cluster.nodes["new"].slot) == ({"p": "new"}, slot)


def test_a_new_pod_is_not_kept_behind_old_ones_that_are_woken_in_vain(rig):
    rig.add_node("n", labels={ZONE: "a"})
    rig.run(plain("resident", "web"), "n")
    rig.create(*(plain(f"old{index}", affinity=apart(term("web", ZONE))) for index in range(500)))
    rig.schedule()
    rig.run(plain("passer-by", "web"), "n")
    rig.delete("passer-by")
    rig.create(plain("new"))
    rig.queue.absorb(rig.cluster.review())

    steps = list(iter(rig.step, None))

    assert len(steps) == 501
    assert steps.index({"new": "n"}) < 25
