"""Machines whose cores, sockets or caches differ in size. Each first pick is one that kubelet 1.34.3 made."""

import pytest
from msgspec.structs import replace

from numafit.admission import Undecided, admit
from numafit.bits import format_list, mask_of, parse_list
from numafit.policy import Option, Policy, TopologyPolicy
from numafit.zones import CpuLayout, Machine, NodeState
from testbed import Shape
from tests.numafit.scenarios import app, init, pod


def node(shape, free, *options, policy=TopologyPolicy.NONE):
    def groups(of):
        cpus = range(shape.cpu_count)
        return tuple(mask_of(cpu for cpu in cpus if of(cpu) == id_) for id_ in sorted(set(map(of, cpus))))

    cores, sockets, caches = map(groups, (shape.core_of, shape.socket_of, shape.l3_of))
    layout = CpuLayout(groups(shape.numa_of), parse_list(free), cores, sockets, caches)
    settings = Policy(policy, static_cpus=True, cpu_options=tuple((option, "true") for option in options))
    return NodeState.idle(Machine(tuple(range(shape.numa_nodes)), settings, layout))


def picks(state, *containers):
    return [format_list(outcome.holding.cpus) for outcome in admit(state, pod(*containers)).outcomes]


HYBRID = Shape(numa_nodes=1, cores=4, missing_threads=2)  # its cores are 0+4, 1+5, 2 and 3


def test_a_core_with_one_free_thread_is_taken_whole_unless_the_kubelet_saw_an_even_machine():
    assert picks(node(HYBRID, "1-5"), app(2)) == ["0,4", "2-3"]


def test_a_reserved_cpu_that_a_pod_was_given_does_not_come_free_with_it():
    before = node(HYBRID, "1-5")
    outcome = admit(before, pod(app(2))).outcomes[0]

    assert format_list(outcome.state.free_cpus) == "1-3,5"
    assert outcome.state.release(outcome.holding) == before


@pytest.mark.parametrize("containers", [[app(3)], [init(3), app(1)]])
def test_a_pod_that_fits_only_with_cpus_that_are_not_free_is_undecided(containers):
    state = node(Shape(numa_nodes=1, cores=3, missing_threads=2), "2-3", policy=TopologyPolicy.BEST_EFFORT)
    assert isinstance(admit(state, pod(*containers)), Undecided)


def test_a_socket_is_whole_only_if_the_mean_number_of_cpus_is_free_there():
    state = node(Shape(numa_nodes=4, cores=(8, 5, 8, 8), numa_per_socket=2), "1-57", Option.ACROSS_CORES)
    assert picks(replace(state, free_cpus=parse_list("5-57")), app(38)) == ["5-21,29-49"]


def test_a_cache_below_the_mean_size_is_not_taken_whole_for_a_small_request():
    shape = Shape(numa_nodes=4, cores=(8, 5, 8, 8), threads=1, numa_per_socket=2, l3_per_numa=2)
    assert picks(node(shape, "1-7,9-12,14-20,22-28", Option.ALIGN_BY_CACHE), app(2)) == ["9-10"]


def test_a_cache_of_one_core_counts():
    shape = Shape(numa_nodes=4, cores=(4, 4, 3, 3), numa_per_socket=2, l3_per_numa=2)
    assert picks(node(shape, "11-13,25-27", Option.ALIGN_BY_CACHE), app(3))[0] == "11,13,27"
