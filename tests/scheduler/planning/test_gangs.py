"""A gang is planned whole, and holds nothing until it fits."""

from numafit_scheduler.framework.rule import Reason
from tests.scheduler.rig import guaranteed


def gang(rig, *cpus, name="g", **spec):
    rig.add_group(name, len(cpus))
    rig.create(*(guaranteed(f"{name}{index}", cpu, group=name, **spec) for index, cpu in enumerate(cpus)))


def test_a_launcher_does_not_take_the_only_zone_that_a_worker_fits(rig):
    rig.add_node("wide", cpus=(8, 0))
    rig.add_node("narrow", cpus=(2, 0))

    gang(rig, 2, 8)

    assert rig.schedule() == {"g0": "narrow", "g1": "wide"}


def test_members_are_ordered_so_that_the_kubelets_lowest_zone_suits_them(rig):
    rig.add_node("n", cpus=(8, 6))

    gang(rig, 6, 4, 4)  # largest first would leave (2, 6)

    bound = list(rig.schedule())
    assert sorted(bound) == ["g0", "g1", "g2"]
    for name in bound:
        rig.bind(name)
        rig.start(name)


def test_shapes_are_mixed_on_a_node_where_no_order_of_whole_shapes_fits(rig):
    for name in "abcdefgh":
        rig.add_node(name, cpus=(10, 10))

    gang(rig, *[4] * 16, *[3] * 32)  # every zone must take 4 + 3 + 3

    assert len(rig.schedule()) == 48


def test_a_gang_that_does_not_fit_holds_nothing_and_says_how_far_it_came(rig):
    rig.add_node("n", cpus=(6, 6))
    gang(rig, 4, 4, 4)
    assert rig.schedule() == {}
    assert rig.reason("g0") is Reason.UNSCHEDULABLE
    assert rig.message("g0").startswith('2 of the 3 members that the gang "g" needs fit; for "g2", 0/1 nodes fit')

    rig.create(guaranteed("a", 6), guaranteed("b", 6))

    assert rig.schedule().keys() == {"a", "b"}


def test_a_gang_waits_for_evidence_where_a_stale_node_could_take_the_rest(rig):
    rig.add_node("fresh", cpus=(8, 8))
    rig.add_node("stale", cpus=(8, 8))
    rig.report("stale", stale="the kubelet has gone")
    gang(rig, 8, 8, 8, 8)
    assert rig.schedule() == {}
    assert rig.reason("g0") is Reason.WAITING_FOR_TOPOLOGY

    rig.report("stale")

    assert len(rig.schedule()) == 4


def test_a_stale_node_does_not_hide_from_the_autoscaler_a_lack_that_it_could_not_cure(rig):
    rig.add_node("fresh", cpus=(8, 8))
    rig.add_node("stale", cpus=(8, 8))
    rig.report("stale", stale="the kubelet has gone")

    gang(rig, *[8] * 5)

    assert rig.schedule() == {}
    assert rig.reason("g0") is Reason.UNSCHEDULABLE


def test_the_rest_of_a_half_bound_gang_goes_before_older_and_more_important_pods(rig):
    rig.add_node("n", cpus=(8, 8))
    rig.create(guaranteed("important", 8, priority=100, preemptionPolicy="Never"))
    rig.add_group("g", 2)
    rig.run(guaranteed("bound", 8, group="g"), "n")
    rig.create(guaranteed("rest", 8, group="g"))

    assert rig.schedule() == {"rest": "n"}


def test_a_gang_wakes_when_room_frees_on_a_node_that_only_an_earlier_member_can_use(rig):
    rig.add_node("gpu", cpus=(8, 0), gpus=(1, 0))
    rig.add_node("plain", cpus=(4, 0))
    rig.run(guaranteed("other", 4), "plain")
    rig.add_group("g", 2)
    rig.create(guaranteed("launcher", 4, group="g"), guaranteed("worker", 8, gpus=1, group="g"))
    assert rig.schedule() == {}

    rig.finish("other")

    assert rig.schedule() == {"launcher": "plain", "worker": "gpu"}


def among_the_gang(kind, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"scheduling.x-k8s.io/pod-group": "g"}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_a_gang_that_must_share_a_rack_finds_the_one_that_holds_it_all(rig):
    for rack in range(20):
        for index in range(3):
            rig.add_node(f"tempting-{rack}-{index}", cpus=(15, 0), labels={"rack": str(rack)})
    for index in range(4):
        rig.add_node(f"tight-{index}", cpus=(8, 0), labels={"rack": "tight"})

    gang(rig, 8, 8, 8, 8, affinity=among_the_gang("podAffinity", "rack"))

    assert sorted(rig.schedule().values()) == [f"tight-{index}" for index in range(4)]


def test_members_that_must_not_share_a_node_are_matched_to_the_nodes_that_suit_them(rig):
    """Each member may use its own node or the next, which scores better. The last has only its own."""
    count = 6
    for index in range(count):
        rig.add_node(f"n{index}", cpus=(4 + 2 * index, 0), labels={f"for-{index}": "", f"for-{index - 1}": ""})
    rig.add_group("g", count)
    apart = among_the_gang("podAntiAffinity", "kubernetes.io/hostname")
    for index in range(count):
        rig.create(guaranteed(f"m{index}", 2, group="g", affinity=apart, nodeSelector={f"for-{index}": ""}))

    assert rig.schedule() == {f"m{index}": f"n{index}" for index in range(count)}
