"""What the differential test cannot see of inter-pod affinity: gangs, wake-ups and messages."""

import pytest

from tests.scheduler.rules.manifests import PREFERRED, ZONE, add_nodes, apart, near, plain, put, term


@pytest.fixture(autouse=True)
def nodes(rig):
    add_nodes(rig, a1="a", a2="a", b1="b")


def test_replicas_that_avoid_each_other_take_a_node_each_and_the_last_waits_for_one_to_go(rig):
    rig.create(*(plain(f"web{n}", "web", affinity=apart(term("web"))) for n in range(4)))
    bound = rig.schedule()

    assert sorted(bound.values()) == ["a1", "a2", "b1"]
    assert rig.message("web3") == "0/3 nodes fit: on 3, the pod's anti-affinity to other pods is not met"

    rig.delete("web1")
    assert rig.schedule() == {"web3": bound["web1"]}


def test_a_placed_pods_anti_affinity_holds_off_a_pod_that_has_none_until_it_goes(rig):
    for node in ("a1", "b1"):
        rig.run(plain(f"loner-{node}", affinity=apart(term("web", ZONE))), node)
    rig.create(plain("web", "web"))

    assert rig.schedule() == {}
    assert "on 3, another pod's anti-affinity excludes the pod" in rig.message("web")

    rig.delete("loner-b1")
    assert rig.schedule() == {"web": "b1"}


def test_a_pod_waits_for_the_one_that_it_must_be_near_and_sleeps_through_others(rig):
    rig.create(plain("web", affinity=near(term("db"))))
    assert rig.schedule() == {}

    rig.run(plain("other", "other"), "a1")
    rig.schedule()
    assert rig.attempts == 1

    rig.run(plain("db", "db"), "a2")
    assert rig.schedule() == {"web": "a2"}


def test_a_rival_that_loses_its_label_wakes_the_pod(rig):
    rig.run(plain("a", "web"), "a1")
    rig.run(plain("b", "web"), "b1")
    rig.create(plain("new", affinity=apart(term("web", ZONE))))
    assert rig.schedule() == {}

    rig.update("b", metadata={"labels": {"app": "retired"}})
    assert rig.schedule() == {"new": "b1"}


def test_a_namespace_that_gains_a_label_wakes_the_pod(rig):
    rig.run(plain("db", "db", namespace="shop"), "b1")
    rig.create(plain("web", affinity=near(term("db", namespaceSelector={"matchLabels": {"team": "red"}}))))
    assert rig.schedule() == {}

    put(rig, {"kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "red"}}})
    assert rig.schedule() == {"web": "b1"}


def test_a_namespace_selector_that_excludes_a_label_leaves_out_the_namespaces_that_have_it(rig):
    for name, node, labels in (("live", "a1", {"stage": "live"}), ("test", "b1", {})):
        put(rig, {"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        rig.run(plain(f"db-{name}", "db", namespace=name), node)
    not_live = {"matchExpressions": [{"key": "stage", "operator": "DoesNotExist"}]}
    rig.create(*(plain(f"web{n}", affinity=near(term("db", namespaceSelector=not_live))) for n in range(3)))

    assert set(rig.schedule().values()) == {"b1"}


def test_a_preference_outweighs_an_emptier_node(rig):
    rig.run(plain("db", "db", cpu="8"), "a2")
    rig.create(plain("web", affinity={"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("db")}]}}))

    assert rig.schedule() == {"web": "a2"}


def test_a_gang_that_must_share_a_zone_backs_out_of_the_one_that_is_too_small(rig):
    for node in ("a1", "a2"):
        rig.run(plain(f"load-{node}", cpu="4"), node)
    rig.add_group("job", 2)
    together = near(term("job", ZONE)) | apart(term("job"))
    rig.create(*(plain(f"m{n}", "job", group="job", affinity=together) for n in range(2)))

    assert sorted(rig.schedule().values()) == ["a1", "a2"]


def test_a_gangs_workers_follow_its_leader(rig):
    rig.add_group("job", 3)
    rig.create(*(plain(f"worker{n}", group="job", affinity=near(term("leader"))) for n in range(2)))
    rig.create(plain("leader", "leader", group="job"))
    bound = rig.schedule()

    assert len(bound) == 3
    assert len(set(bound.values())) == 1


def test_a_gang_that_does_not_fit_leaves_no_anti_affinity_behind(rig):
    rig.add_group("job", 4)
    rig.create(*(plain(f"m{n}", "job", group="job", affinity=apart(term("job"))) for n in range(4)))
    assert rig.schedule() == {}
    assert "3 of the 4 members" in rig.message("m0")

    rig.create(plain("lone", "job", affinity=apart(term("job"))))
    assert list(rig.schedule()) == ["lone"]
