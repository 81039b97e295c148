"""The planner against a search of every assignment in every order, which knows only the admission model."""

import itertools
import random
from collections import Counter

import pytest

from numafit.admission import Admitted, admit
from numafit.demand import demand_of
from numafit.kube.objects import Pod
from numafit.policy import Policy, Scope, TopologyPolicy
from tests.effort import EFFORT
from tests.scheduler.rig import Rig, decoded, guaranteed

CASES = 150 * EFFORT
POLICIES = [
    Policy(topology, Scope.CONTAINER, static_cpus=True, static_memory=True)
    for topology in (TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.RESTRICTED)
]


def random_case(rng):
    """Members are drawn until the cluster is nearly full, since a loose gang fits whatever the planner does."""
    rig, room = Rig(), 0
    for index in range(rng.randint(2, 4)):
        cpus, gpus = [rng.randint(3, 10) for _ in "ab"], [rng.randint(0, 2) for _ in "ab"]
        pool = {"pool": rng.choice("xy")}
        rig.add_node(f"n{index}", cpus, pool, gpus=gpus, zone_size=10, policy=rng.choice(POLICIES))
        room += sum(cpus)
    shapes = [
        {
            "cpu": rng.randint(2, 7),
            "gpus": rng.choice([0, 0, 1]),
            "memory": rng.choice(["1Gi", "1Gi", "12Gi"]),
            "nodeSelector": rng.choice([None, None, None, {"pool": "x"}]),
        }
        for _ in range(rng.randint(2, 4))
    ]
    members, room = [], room * rng.uniform(0.7, 0.95)
    while len(members) < 9 and (room := room - (shape := rng.choice(shapes))["cpu"]) >= 0:
        members.append(guaranteed(f"m{len(members)}", group="g", **shape))
    return rig, members, max(1, len(members) - rng.choice([0, 0, 0, 1, 2]))


def most_that_fit(nodes, members):
    kinds = Counter((demand_of(spec := decoded(each, Pod).spec), tuple(spec.node_selector.items())) for each in members)
    sizes, nothing = tuple(kinds.values()), (0,) * len(kinds)

    def loads(node, state, load):
        yield load
        for index, (demand, selector) in enumerate(kinds):
            has_device = all(resource in state.machine.device_index for resource, _ in demand.pod.devices)
            if load[index] < sizes[index] and has_device and set(selector) <= node.labels.items():
                verdict = admit(state, demand)
                if isinstance(verdict, Admitted):
                    more = tuple(count + (at == index) for at, count in enumerate(load))
                    yield from loads(node, verdict.outcomes[0].state, more)

    totals = {nothing}
    for node in nodes:
        pairs = itertools.product(totals, set(loads(node, node.state, nothing)))
        totals = {tuple(min(size, a + b) for size, a, b in zip(sizes, *pair, strict=True)) for pair in pairs}
    return max(map(sum, totals))


@pytest.fixture(scope="module")
def outcomes():
    """For each case: whether the gang can be placed, whether it was, and whether each node admits its share."""
    found = []
    for seed in range(CASES):
        rig, members, quorum = random_case(random.Random(seed))
        possible = bool(members) and most_that_fit(rig.nodes.values(), members) >= quorum
        rig.add_group("g", quorum)
        rig.create(*members)
        bound = rig.schedule()
        admitted = [isinstance(rig.nodes[node].admit(rig.pods[name]), Admitted) for name, node in bound.items()]
        found.append((possible, bool(bound), all(admitted) and len(bound) not in range(1, quorum)))
    return found


def test_every_gang_that_can_be_placed_is(outcomes):
    assert sum(possible for possible, _, _ in outcomes) > CASES / 3
    assert [seed for seed, (possible, placed, _) in enumerate(outcomes) if possible and not placed] == []


def test_every_plan_is_whole_and_admitted_in_the_order_of_its_binds(outcomes):
    assert [seed for seed, (possible, placed, sound) in enumerate(outcomes) if not sound or placed > possible] == []
