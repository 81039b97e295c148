"""The scores, NUMA policies and caches around the admission model take a bounded amount of work and memory."""

import sys

from msgspec.structs import replace

from numafit.admission import admit
from numafit.kube.objects import Container, Pod, PodSpec
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.policy import NumaPolicy, breach
from numafit_scheduler.rules.numa.scores import _is_closest
from tests.numafit.scenarios import GPU, app, node, pod
from tests.numafit.test_bounded_work import LINES, wanting, with_kinds
from tests.numafit.work import at_most

ALIGNED = frozenset({"cpu"})


def test_few_sets_of_very_many_zones_are_not_compared_for_their_distance():
    machine = replace(node().machine, distances=((10,) * 200,) * 200)
    with at_most(LINES):
        assert not _is_closest(machine, (1 << 199) - 1)


def test_the_splits_before_and_after_the_main_container_are_not_all_paired():
    state = with_kinds(node(zones=4, policy="restricted", gpus=(8,) * 4), 2)
    demand = pod(wanting(app("500m"), {0: 27, 1: 31}), app(60))
    assert len(admit(state, demand).outcomes) == 224

    with at_most(LINES):
        assert "too many ways" in breach(state, demand, NumaPolicy(1, exclusive=True), ALIGNED)


def test_splits_that_are_not_listed_break_a_policy_only_if_the_devices_must_be_aligned():
    state, demand = node(zones=8, policy="restricted", gpus=(8,) * 8), pod(app(120, gpus=57))
    policy = NumaPolicy(0, exclusive=True)

    assert breach(state, demand, policy, ALIGNED) == ""
    assert "too many ways" in breach(state, demand, policy, ALIGNED | {GPU})


def test_a_stream_of_huge_pods_is_not_kept_by_the_caches():
    state, alive = node(), []
    for serial in range(40):
        containers = tuple(Container(f"{serial}-{index}-{'x' * 40}") for index in range(5000))
        demand = PodInfo(Pod(spec=PodSpec(containers))).demand
        admit(state, demand)
        alive.append(demand)
    for serial in range(20):
        admit(state, replace(demand, totals=(("pods", serial),)))

    held_by_caches = [sys.getrefcount(alive[index]) > 2 for index in range(40)]
    assert held_by_caches[-1]
    assert not held_by_caches[0]
