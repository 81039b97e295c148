"""The opt-in claim that keeps a large gang from starving behind small pods."""

import pytest
from msgspec.structs import replace

from numafit_scheduler.config import GANGS, Config, GangArgs, Profile
from tests.scheduler.preemption.test_victims import fill
from tests.scheduler.rig import Rig, configured, guaranteed
from tests.scheduler.test_cycle import ticking


def busy_cluster(after=60):
    """Two nodes, full of 4-CPU pods s0 to s3."""
    args = GangArgs(claim_after_seconds=after, claim_for_seconds=200)
    rig = Rig(Config((replace(Profile(), given_args={GANGS: args}),)))
    for index in range(4):
        if index % 2 == 0:
            rig.add_node(f"n{index // 2}", cpus=(8,))
        rig.run(guaranteed(f"s{index}", 4), f"n{index // 2}")
    return rig


def add_gang(rig, name, size):
    rig.add_group(name, size)
    rig.create(*(guaranteed(f"{name}{index}", 8, group=name) for index in range(size)))
    rig.schedule()


def replace_small(rig, index):
    """One small pod ends as its successor comes. Returns who is bound."""
    rig.delete(f"s{index}")
    rig.create(guaranteed(f"s{index + 4}", 4))
    bound = rig.schedule()
    for name in bound:
        rig.start(name)
    return sorted(bound)


def wait(rig, seconds):
    rig.now += seconds
    return sorted(rig.schedule())


@pytest.mark.parametrize(("after", "waited"), [(0, 61), (60, 59)])
def test_small_pods_overtake_the_gang_while_the_guard_is_off_or_not_yet_due(after, waited):
    rig = busy_cluster(after)
    add_gang(rig, "g", 2)
    wait(rig, waited)

    assert [replace_small(rig, index) for index in range(4)] == [["s4"], ["s5"], ["s6"], ["s7"]]


def test_after_its_wait_the_gang_gets_the_room_as_it_comes_free_and_evicts_nobody():
    rig = busy_cluster()
    add_gang(rig, "g", 2)
    wait(rig, 61)
    assert "Room is kept for it on 2 nodes" in rig.message("g0")

    assert [replace_small(rig, index) for index in range(4)] == [[], [], [], ["g0", "g1"]]
    assert rig.preemptions == []


def test_a_pod_of_higher_priority_passes_the_claim():
    rig = busy_cluster()
    add_gang(rig, "g", 2)
    wait(rig, 61)
    rig.delete("s0")

    rig.create(guaranteed("important", 4, priority=1))

    assert rig.schedule() == {"important": "n0"}


def test_the_claim_ends_at_its_cap_and_the_held_pods_are_bound():
    rig = busy_cluster()
    add_gang(rig, "g", 2)
    wait(rig, 61)
    assert replace_small(rig, 0) == []

    assert wait(rig, 199) == []
    assert wait(rig, 2) == ["s4"]


def test_a_gang_that_could_never_fit_claims_nothing_and_leaves_the_claim_to_a_younger_one():
    rig = busy_cluster()
    add_gang(rig, "huge", 3)
    wait(rig, 61)
    assert replace_small(rig, 0) == ["s4"]

    add_gang(rig, "g", 2)
    wait(rig, 61)

    assert "Room is kept" in rig.message("g0")
    assert "Room is kept" not in rig.message("huge0")


def test_room_that_a_daemon_holds_is_not_counted_on():
    rig = busy_cluster()
    rig.update("s0", metadata={"labels": {"pod-template-generation": "1"}})
    add_gang(rig, "g", 2)
    wait(rig, 61)

    assert replace_small(rig, 2) == ["s6"]


def test_the_oldest_gang_has_the_claim_and_the_next_gets_it_afterwards():
    rig = busy_cluster()
    add_gang(rig, "old", 2)
    add_gang(rig, "young", 2)
    wait(rig, 61)
    assert ["Room is kept" in rig.message(name) for name in ("old0", "young0")] == [True, False]

    assert [replace_small(rig, index) for index in range(4)][-1] == ["old0", "old1"]
    rig.schedule()

    assert "Room is kept" in rig.message("young0")


def guarded(tmp_path, **options):
    args = {"name": "Coscheduling", "args": {"claimAfterSeconds": 60}}
    return Rig(configured(tmp_path, {"schedulerName": "numafit", "pluginConfig": [args]}), **options)


def test_the_guard_keeps_no_room_for_a_gang_whose_min_resources_exceed_the_cluster(tmp_path):
    rig = guarded(tmp_path)
    rig.add_node("n")
    rig.add_group("g", 2, minResources={"cpu": "1000"})
    rig.create(*(guaranteed(f"m{index}", 16, group="g") for index in range(2)))
    rig.schedule()
    rig.now += 61
    rig.schedule()

    rig.create(guaranteed("small", 2))

    assert rig.schedule() == {"small": "n"}, rig.message("small")


def test_the_guards_turn_goes_to_the_oldest_gang_though_its_search_pauses(tmp_path):
    rig = ticking(guarded(tmp_path, slice_seconds=0.02))
    for index in range(40):
        rig.add_node(f"n{index}", (8,))
        fill(rig, f"n{index}", **{f"job{index}": (8, 0)})
    for name, size in (("old", 40), ("young", 2)):
        rig.add_group(name, size)
        rig.create(*(guaranteed(f"{name}{index}", 8, group=name) for index in range(size)))
    rig.schedule()
    rig.now += 100
    rig.cluster.time_limit.cpu_clock = lambda: setattr(rig, "now", rig.now + 0.001) or rig.now

    rig.schedule()

    assert [gang.name for gang in rig.cluster.gangs.values() if rig.cycle.post_filter.has_reservation(gang)] == ["old"]
