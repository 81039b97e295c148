"""A run without disagreements proves something only if it covers the ground and can see one."""

import contextlib
from itertools import islice

import pytest
from msgspec.structs import replace

from numafit.admission import admit
from numafit.policy import Option, Scope, TopologyPolicy
from testbed import Device, Shape, container, pod
from testbed.conformance import trial
from testbed.conformance.bursts import crossed
from testbed.conformance.setups import GPU, NIC, Setup, deal_setups
from testbed.conformance.site import Site
from testbed.conformance.view import Track, View


@pytest.mark.parametrize("seed", range(10))
def test_26_nodes_cover_every_policy_scope_size_and_option(seed):
    setups = list(islice(deal_setups(seed), 26))
    covered = {(setup.policy, setup.scope, setup.shape.numa_nodes) for setup in setups}
    sizes = {policy: (1, 2, 4, 8) if policy == "single-numa-node" else (1, 2, 4) for policy in TopologyPolicy}
    assert covered == {(policy, scope, zones) for policy in sizes for scope in Scope for zones in sizes[policy]}
    assert {option for setup in setups for option in setup.options} == set(Option)
    assert {setup.static_cpus for setup in setups} == {setup.static_memory for setup in setups} == {True, False}


def test_a_full_run_covers_every_kind_of_machine():
    shapes = [setup.shape for setup in islice(deal_setups(1), 52)]
    assert any(0 in shape.cores_by_numa for shape in shapes)
    assert any(0 in shape.memory_by_numa for shape in shapes)
    assert any(len(set(shape.cores_by_numa) - {0}) > 1 for shape in shapes)
    assert any(shape.sockets_per_numa > 1 for shape in shapes)
    assert any(shape.missing_threads for shape in shapes)
    assert any(shape.interleaved for shape in shapes)
    assert any(shape.adjacent_threads for shape in shapes)
    assert any(shape.numa_ids[-1] >= shape.numa_nodes for shape in shapes)


def test_a_model_that_ignores_the_topology_policy_is_caught(cluster, monkeypatch):
    def lenient(state, demand):
        policy = replace(state.machine.policy, topology=TopologyPolicy.NONE)
        return admit(replace(state, machine=replace(state.machine, policy=policy)), demand)

    monkeypatch.setattr(trial, "admit", lenient)
    devices = {resource: [Device("a", (0,)), Device("b", (1,))] for resource in (GPU, NIC)}
    setup = Setup(Shape(), TopologyPolicy.SINGLE_NUMA_NODE, Scope.CONTAINER, devices)
    with View(cluster.api).following() as view, contextlib.closing(Site(cluster, view, "n0", setup)) as site:
        run = trial.Trial(cluster, view, site, seed=1, with_scheduler=False)
        run.play_one(pod("wide", container(cpu=20, memory="1Gi")))
        run.play_one(pod("whole-zone", container(cpu=16, memory="1Gi")))
    wide, whole_zone = run.findings.disagreements
    assert wide.startswith("wide: the kubelet says TopologyAffinityError")
    assert whole_zone.startswith("whole-zone: it is reported to hold")  # its memory follows its CPUs to zone 1


@pytest.mark.parametrize(
    ("deleted", "deleted_at", "node", "excused"),
    [
        (15, 9.9, "n0", True),
        (5, 9.9, "n0", False),
        (25, 10.1, "n0", False),
        (15, 9.0, "n0", False),
        (15, 9.9, "n1", False),
    ],
    ids=["just before the bind", "before the pod existed", "after the bind", "long before", "on another node"],
)
def test_only_a_deletion_that_crossed_the_bind_excuses_a_refusal(deleted, deleted_at, node, excused):
    def on(node):
        return pod("p", container(cpu=2, memory="1Gi"), node=node)

    bound = Track(on("n0"), created=10, bound=20, bound_at=10.0)
    assert crossed(bound, Track(on(node), created=1, doomed=deleted, doomed_at=deleted_at)) is excused
