"""The columns may pass a node that refuses a pod, but they never hide one that admits it."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.admission import Admitted, admit
from numafit.nrt import Report, encode
from numafit_scheduler.config import Profile
from numafit_scheduler.queue.needs import least_room
from numafit_scheduler.rules.numa.columns import MAX_ROWS, ZoneColumns
from numafit_scheduler.rules.numa.topology import Topology
from testbed.paper import PaperNode
from tests.effort import EFFORT
from tests.numafit import scenarios
from tests.numafit.strategies import pods, some_uneven, used_nodes
from tests.scheduler.rig import Rig, guaranteed

STRICT_MOSTLY = ("single-numa-node", "single-numa-node", "restricted", "restricted", "best-effort", "none")
# Nodes of different sizes share the columns, and some of them are replaced by a node of another kind.
clusters = st.lists(
    st.tuples(st.sampled_from("abc"), used_nodes(some_uneven(STRICT_MOSTLY), 3)), min_size=1, max_size=4
)


def columns_of(reports):
    rig = Rig()
    for name, (state, holdings) in reports:
        rig.put_node(PaperNode(name, state.machine).node())
        report = Report(state, {f"static{number}": holding for number, holding in enumerate(holdings)})
        rig.put_nrt(msgspec.to_builtins(encode(name, report)))
        rig.cluster.review()
    return rig.cluster.index(ZoneColumns), list(rig.cluster.nodes.values())


@settings(max_examples=50 * EFFORT)
@given(clusters, st.lists(pods(), min_size=4, max_size=4))
def test_neither_the_screen_nor_the_test_for_room_hides_a_node_that_admits_a_pod(reports, demands):
    columns, nodes = columns_of(reports)

    for demand in demands:
        needs = least_room(demand, Profile(filters=frozenset({Topology.name})))
        for node in nodes:
            if isinstance(admit(node.states.expected, demand), Admitted):
                assert columns.screen(demand)[node.slot]
                assert all(amount <= columns.largest(node, resource) for (_, resource), amount in needs.items())


def test_the_screen_discards_a_node_only_where_its_policy_keeps_the_pod_in_one_zone():
    policies = ("single-numa-node", "restricted", "best-effort", "none")
    columns, nodes = columns_of([(policy, (scenarios.node((3, 3), policy=policy), [])) for policy in policies])

    passes = columns.screen(scenarios.pod(scenarios.app(4)))

    assert [node.name for node in nodes if passes[node.slot]] == ["best-effort", "none"]
    assert columns.largest(nodes[0], "cpu") == 3


def test_the_screen_leaves_an_uneven_machine_to_the_model():
    state = scenarios.node(zones=1, cpus=6, threads=2, missing_threads=1, reserved=(0,))
    demand = scenarios.pod(scenarios.init(2), scenarios.app(5))  # the init container passes on the reserved CPU
    columns, (node,) = columns_of([("hybrid", (state, []))])

    assert scenarios.result(state, demand) == "undecided"
    assert columns.screen(demand)[node.slot]


def test_a_node_with_more_zones_than_the_columns_have_rows_is_judged_by_the_model(rig):
    rig.add_node("wide", (*[1] * MAX_ROWS, 4))
    rig.create(guaranteed("four", cpu=4), guaranteed("five", cpu=5))

    assert rig.schedule() == {"four": "wide"}
    assert rig.info("four").placement.zones == (MAX_ROWS,)


def test_a_node_inherits_nothing_from_the_one_that_had_its_slot(rig):
    rig.add_node("old", (3, 3))
    rig.create(guaranteed("p", cpu=4))
    rig.schedule()
    rig.cluster.drop_node("old")
    rig.cluster.drop_nrt("old")
    rig.schedule()

    rig.add_node("new", (4, 4), report=False)
    assert rig.schedule() == {}
    assert "there is no NRT" in rig.message("p")
    rig.report("new")
    assert rig.schedule() == {"p": "new"}


def test_the_columns_grow_with_the_cluster(rig):
    for number in range(40):
        rig.add_node(f"n{number}", (4, 4, 4) if number == 17 else (3, 3))
        rig.schedule()
    rig.create(guaranteed("p", cpu=4), guaranteed("wide", cpu=5))

    assert rig.schedule() == {"p": "n17"}
    assert "0/40 nodes fit: on 40, no single zone has room" in rig.message("wide")
