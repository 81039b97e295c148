"""What the differential test cannot see of topology spread: gangs, wake-ups, messages, and the defaults' selector."""

from collections import Counter

from tests.scheduler.rig import Rig, configured
from tests.scheduler.rules.manifests import ZONE, add_nodes, plain, spread


def web(name, **spec):
    return plain(name, "web", topologySpreadConstraints=spread("web"), **spec)


def crowd_zone_a(rig):
    """Zone b has no room, and zone a is one ahead."""
    add_nodes(rig, a1="a", b1="b", nowhere=None)
    rig.run(plain("filler", cpu="32"), "b1")
    rig.run(web("first"), "a1")
    rig.create(web("second"))
    assert rig.schedule() == {}


def test_the_message_names_the_skew_and_the_missing_label(rig):
    crowd_zone_a(rig)

    assert f"on 1, the pod would exceed its maxSkew of 1 over {ZONE}" in rig.message("second")
    assert f"on 1, the label {ZONE}, over which the pod spreads, is missing" in rig.message("second")


def test_an_arrival_in_the_emptiest_zone_wakes_the_pod(rig):
    crowd_zone_a(rig)
    rig.run(web("tiny", cpu="0"), "b1")

    assert rig.schedule() == {"second": "a1"}


def test_a_pod_stops_counting_as_soon_as_it_terminates(rig):
    crowd_zone_a(rig)
    rig.update("first", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})

    assert rig.schedule() == {"second": "a1"}


def test_a_gang_is_spread_within_its_plan(rig):
    add_nodes(rig, a1="a", a2="a", a3="a", a4="a", b1="b")
    rig.add_group("job", 6)
    rig.create(*(web(f"m{n}", group="job") for n in range(6)))

    assert Counter(node[0] for node in rig.schedule().values()) == {"a": 3, "b": 3}


def test_a_gang_that_cannot_be_spread_waits_for_room_in_the_full_zone(rig):
    add_nodes(rig, a1="a", b1="b")
    rig.run(plain("filler", cpu="32"), "b1")
    rig.add_group("job", 2)
    rig.create(*(web(f"m{n}", group="job") for n in range(2)))
    assert rig.schedule() == {}

    rig.delete("filler")
    assert sorted(rig.schedule().values()) == ["a1", "b1"]


def replicas_by_node(rig, kind):
    add_nodes(rig, busy="a", idle="b")
    rig.run(plain("load", cpu="8"), "busy")
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": True}
    for n in range(6):
        replica = plain(f"web{n}")
        replica["metadata"]["ownerReferences"] = [owner]
        rig.create(replica)
    return Counter(rig.schedule().values())


def test_replicas_spread_by_default_and_a_jobs_pods_do_not():
    assert replicas_by_node(Rig(), "ReplicaSet")["busy"] >= 2
    assert replicas_by_node(Rig(), "Job") == {"idle": 6}


def test_an_empty_list_turns_the_defaults_off(tmp_path):
    config = configured(tmp_path, {"pluginConfig": [{"name": "PodTopologySpread", "args": {"defaultingType": "List"}}]})

    assert replicas_by_node(Rig(config), "ReplicaSet") == {"idle": 6}
