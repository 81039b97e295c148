"""The scheduler skips its search over orders and departures when `has_ample_room` says so."""

import random
from itertools import permutations

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from numafit.admission import Admitted, admit, has_ample_room
from numafit.policy import Option
from tests.effort import EFFORT
from tests.numafit.scenarios import TOPOLOGY, app, free, init, node, pod, result, running, sidecar
from tests.numafit.strategies import idle_nodes, pods, some_uneven, used_nodes


def assert_always_admitted(state, waiting, leaving, seen):
    """Through every order of admissions and departures, and every pick of the kubelet's."""
    if not waiting or (state, waiting, leaving) in seen:
        return
    seen.add((state, waiting, leaving))
    for index, holding in enumerate(leaving):
        assert_always_admitted(state.release(holding), waiting, leaving[:index] + leaving[index + 1 :], seen)
    for index, demand in enumerate(waiting):
        verdict = admit(state, demand)
        assert isinstance(verdict, Admitted), verdict
        for outcome in verdict.outcomes:
            may_leave = (*leaving, *filter(None, (outcome.transient, outcome.holding)))
            assert_always_admitted(outcome.state, waiting[:index] + waiting[index + 1 :], may_leave, seen)


@settings(max_examples=150 * EFFORT)
@given(used_nodes(some_uneven(), most_pods=3), st.lists(pods(largest=3), min_size=1, max_size=3))
def test_ample_room_admits_every_order_whoever_leaves_meanwhile(used, demands):
    state, holdings = used
    while demands and not has_ample_room(state, demands):
        demands.pop()
    assume(demands)
    assert_always_admitted(state, tuple(demands), tuple(holdings), set())


def test_room_is_ample_when_one_zone_holds_all_the_pods():
    assert has_ample_room(node((2, 12)), [pod(app(4)), pod(app(8))])
    assert not has_ample_room(node((8, 4)), [pod(app(4)), pod(app(8))])


@settings(max_examples=100 * EFFORT)
@given(
    used_nodes(idle_nodes(zone_counts=(2, 2, 3)), most_pods=2),
    st.lists(pods(largest=6, before_apps=(sidecar,)), min_size=3, max_size=3),
)
def test_so_does_room_that_lies_in_several_zones(used, demands):
    """The most pods for which room is ample, since a proof that is too bold fails at its limit."""
    state, holdings = used
    while demands and not has_ample_room(state, demands):
        demands.pop()
    assert_always_admitted(state, tuple(demands), tuple(holdings[:1]), set())


@pytest.mark.parametrize("policy", ["single-numa-node", "restricted", "best-effort"])
def test_every_order_of_plain_pods_is_admitted_up_to_the_limit_of_the_proof(policy):
    draw, beyond_one_zone = random.Random(1).randint, 0
    for _ in range(200):
        state = node((draw(5, 10), draw(5, 10)), policy=policy, memory="16Gi", gpus=(draw(2, 6), draw(2, 6)))
        demands = [pod(app(draw(1, 4), f"{draw(1, 4)}Gi", draw(0, 1) or None)) for _ in range(5)]
        while demands and not has_ample_room(state, demands):
            demands.pop()
        beyond_one_zone += sum(demand.pod.cpus for demand in demands) > max(free(state))
        for order in permutations(demands):
            running(state, *order)  # which fails on a refusal
    assert beyond_one_zone > 20


def test_room_is_ample_when_the_other_pods_cannot_fill_every_zone():
    small = [pod(app(1)), pod(app(2)), pod(app(3)), pod(app(4))]
    assert has_ample_room(node((8, 8)), [*small, pod(app(3))])
    assert not has_ample_room(node((8, 8)), [*small, pod(app(4))])  # 1 + 4 in one zone and 2 + 3 in the other
    assert not has_ample_room(node((8, 8), policy="none"), small)


def test_an_init_container_needs_the_room_in_the_lowest_zone():
    assert has_ample_room(node((16, 4)), [pod(init(1), app(12))])
    assert not has_ample_room(node((4, 16)), [pod(init(1), app(12))])


def test_so_do_hugepages_that_pod_scope_overlooks():
    state = running(node(scope="pod", memory="16Gi", hugepages="4Gi"), pod(app(1, hugepages="4Gi")))
    assert not has_ample_room(state, [pod(sidecar(1, hugepages="1Gi"), app(1))])


def test_no_room_is_ample_for_half_a_core_or_half_a_byte():
    assert not has_ample_room(node(threads=2, options=[Option.FULL_CORES]), [pod(app(3))])
    assert not has_ample_room(node(memory="16Gi"), [pod(app(1, "1.1Gi"))])


def test_align_by_socket_can_put_an_init_container_beside_the_ample_zone():
    state = node((16, 2), zones_per_socket=2, policy="restricted", memory="16Gi", options=[Option.ALIGN_BY_SOCKET])
    demand = pod(init(1), app(4))
    assert result(state, demand) == TOPOLOGY
    assert not has_ample_room(state, [demand])


def test_an_unknown_option_may_put_an_init_container_in_any_zone():
    assert not has_ample_room(node((16, 4), options=["a-new-option"]), [pod(init(1), app(12))])
    assert has_ample_room(node((16, 16), options=["a-new-option"]), [pod(init(1), app(12))])
