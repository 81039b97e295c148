"""Seventeen verdicts that kubelet 1.34.3 gave. Unless stated: 2 zones of 16 CPUs, single-numa-node."""

import pytest

from numafit.admission import admit
from numafit.bits import format_list
from numafit.policy import Option
from tests.numafit.scenarios import (
    POLICIES,
    SMT,
    TOPOLOGY,
    UNEXPECTED,
    app,
    burstable,
    free,
    init,
    node,
    outcome,
    pod,
    result,
    running,
    sidecar,
)


def test_01_the_lowest_zone_that_fits_wins_over_the_tightest():
    assert result(node((8, 4)), pod(app(4))) == [0]
    assert free(running(node((8, 4)), pod(app(4)))) == (4, 4)


def test_02_the_order_of_two_pods_decides_whether_both_run():
    large, small = pod(app(8)), pod(app(4))
    assert free(running(node((8, 4)), large, small)) == (0, 0)
    assert result(running(node((8, 4)), small), large) == TOPOLOGY


def test_03_room_that_is_split_over_zones_does_not_count():
    assert result(node((3, 3)), pod(app(4))) == TOPOLOGY


def test_04_fractional_cpus_come_from_no_zone():
    assert result(node((3, 3)), pod(app("4500m"))) == []
    assert running(node((3, 3)), pod(app("4500m"))) == node((3, 3))


def test_05_an_init_container_ties_the_app_to_its_zone():
    assert result(node((4, 16)), pod(init(1), app(12))) == TOPOLOGY
    assert result(node((4, 16), scope="pod"), pod(init(1), app(12))) == [1]
    assert result(node((4, 16)), pod(init("500m"), app(12))) == [1]


def test_06_containers_may_part_unless_the_scope_is_the_pod():
    assert result(node((6, 6)), pod(app(4), app(4))) == [0, 1]
    assert result(node((6, 6), scope="pod"), pod(app(4), app(4))) == TOPOLOGY


def test_07_containers_are_placed_in_order_without_looking_ahead():
    assert result(node((8, 4)), pod(app(4), app(8))) == TOPOLOGY
    assert result(node((8, 4)), pod(app(8), app(4))) == [0, 1]


def test_08_a_sidecar_keeps_the_cpus_that_an_init_container_passes_on():
    assert result(node((6, 0)), pod(sidecar(4), app(4))) == TOPOLOGY
    assert result(node((6, 0)), pod(init(4), app(4))) == [0]


def test_09_restricted_counts_reserved_cpus_towards_the_narrowest_fit():
    state = node(policy="restricted", reserved=(0, 1, 16, 17))
    assert free(state) == (14, 14)
    assert result(state, pod(app(16))) == TOPOLOGY
    assert result(state, pod(app(17))) == [0, 1]


def test_10_restricted_wants_every_resource_to_need_as_many_zones():
    assert result(node(policy="restricted", memory="16Gi"), pod(app(20, "1Gi"))) == TOPOLOGY


@pytest.mark.parametrize("policy", POLICIES)
def test_11_memory_cannot_span_zones_that_are_used_alone(policy):
    state = running(node(policy=policy, memory="16Gi"), pod(app("500m", "12Gi")), pod(app("500m", "12Gi")))
    assert free(state, "memory") == (4, 4)
    assert result(state, pod(app(1, "6Gi"))) == UNEXPECTED


def test_12_memory_wider_than_a_zone_makes_a_group_under_best_effort():
    wide = pod(app(1, "20Gi"))
    assert result(node(memory="16Gi"), wide) == TOPOLOGY
    assert running(node(policy="best-effort", memory="16Gi"), wide).groups == (0b11, 0b11)


def test_13_devices_are_aligned_for_a_burstable_pod_by_what_is_installed():
    two = pod(burstable(app(1, gpus=2)))
    assert result(node(gpus=(1, 1)), two) == TOPOLOGY
    assert result(node(policy="restricted", gpus=(1, 1)), two) == [0, 1]
    half_used = running(node((1, 16), policy="restricted", gpus=(2, 2)), pod(app(1, gpus=1)), pod(app(1, gpus=1)))
    assert free(half_used, "example.com/gpu") == (1, 1)
    assert result(half_used, two) == TOPOLOGY


def test_14_full_cores_refuses_an_odd_count():
    assert result(node(threads=2, options=[Option.FULL_CORES]), pod(app(3))) == SMT


def test_15_full_cores_does_not_count_what_an_init_container_passes_on():
    verdict = admit(node((8, 0), threads=2, options=[Option.FULL_CORES]), pod(init(8), app(8)))
    assert (verdict.reason, verdict.container) == (SMT, "app")


def test_16_an_init_container_keeps_a_cpu_that_the_app_passes_over():
    state = node(zones=1, cpus=8, threads=2, reserved=[0])
    assert format_list(outcome(state, pod(init(1), app("500m"))).holding.cpus) == "4"
    assert format_list(outcome(state, pod(init(1), app(2))).holding.cpus) == "1,4-5"


def test_17_pod_level_resources_get_no_exclusive_cpus():
    demand = pod(app(4), resources={"limits": {"cpu": "4", "memory": "1Gi"}})
    assert result(node((3, 3)), demand) == []
    assert not outcome(node((3, 3)), demand).holding
