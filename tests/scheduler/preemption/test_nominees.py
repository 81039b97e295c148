"""A nominee gets the room that was made for it, whatever was answered to the pods before it."""

from numafit_scheduler.cache.trial import Trial
from tests.scheduler.rig import guaranteed
from tests.scheduler.rules.manifests import claim, mounts, plain, put, storage_class, volume


def begin_evictions(rig):
    """Returns the names of the victims, which are terminating by then."""
    victims = []
    for preemption in rig.preemptions:
        for pod, node in preemption.nominations.items():
            rig.update(pod.name, status={"nominatedNodeName": node})
        for victim in preemption.victims:
            rig.update(victim.name, metadata={"deletionTimestamp": "now"})
            victims.append(victim.name)
    return sorted(victims)


def test_a_lesser_pod_does_not_take_the_second_volume_of_a_nominee(rig):
    rig.add_node("n", (8,))
    put(rig, storage_class("local"), volume("small", "n", "1Gi"), volume("big", "n", "5Gi"))
    put(rig, claim("a"), claim("b"), claim("c", "5Gi"))
    rig.run(guaranteed("low", 6), "n")
    rig.create(guaranteed("urgent", 6, priority=10, volumes=mounts("a", "b")))
    rig.schedule()
    assert begin_evictions(rig) == ["low"]

    rig.create(plain("lesser", volumes=mounts("c")))
    assert rig.schedule() == {}
    rig.delete("low")
    rig.now += 5
    assert rig.step(bind=False) == {"urgent": "n"}


def test_after_a_restart_nominees_are_not_kept_out_by_the_answer_given_to_a_pod_like_them(rig):
    rig.add_node("n", (8,))
    rig.create(*(guaranteed(name, 4, priority=10) for name in ("twin", "p1", "p2")))
    for name in ("p1", "p2"):
        rig.update(name, status={"nominatedNodeName": "n"})
    assert rig.schedule() == {"p1": "n", "p2": "n"}


def test_a_pod_like_the_nominees_does_not_take_the_room_of_their_victims(rig):
    rig.add_node("n", (5, 5))
    for name in ("a", "b"):
        rig.run(guaranteed(name, 4), "n")
    rig.create(*(guaranteed(name, 3, priority=10) for name in ("twin", "p1", "p2")))
    rig.update("twin", spec={"preemptionPolicy": "Never"})
    rig.schedule()
    assert begin_evictions(rig) == ["a", "b"]

    rig.schedule()
    rig.delete("a")
    rig.delete("b")
    rig.now += 5
    assert rig.schedule() == {"p1": "n", "p2": "n"}


def test_an_answer_given_with_one_victim_gone_is_not_reused_for_another(rig):
    rig.add_node("n", (8,))
    rig.run(plain("small", cpu="1"), "n")
    rig.run(plain("large", cpu="4"), "n")
    rig.create(plain("nominee", cpu="3", priority=10) | {"status": {"nominatedNodeName": "n"}})
    rig.create(plain("p", cpu="3", priority=10))
    rig.cluster.review()
    node, pod, answers = rig.cluster.nodes["n"], rig.info("p"), []
    for victim in ("small", "large"):
        with Trial(rig.cluster) as trial:
            trial.remove_pods(node, [rig.info(victim)])
            answers.append(rig.planner.placer_of(pod).search(pod).accepts(node))
    assert answers == [False, True]
