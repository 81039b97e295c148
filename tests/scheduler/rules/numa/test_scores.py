"""scheduler-plugins' formulas, applied to the zone that the kubelet will pick."""

import random
from pathlib import Path
from statistics import variance

import pytest
import yaml
from msgspec.structs import replace

from numafit.policy import TopologyPolicy
from numafit_scheduler.config import read_config
from numafit_scheduler.rules.numa.topology import Topology
from testbed import container, pod
from testbed.paper import GIB, GPU, POLICY, PaperNode, machine
from tests.scheduler.rig import Rig, configured, guaranteed, topology_profile

PACK_GPUS = Path(__file__).parents[4] / "manifests/profiles/pack-gpus.yaml"
WEIGHTS = {"cpu": 2, "memory": 1, GPU: 5}
BEST_EFFORT = replace(POLICY, topology=TopologyPolicy.BEST_EFFORT, static_memory=False)


def weighted_mean(terms):
    return sum(WEIGHTS[resource] * term for resource, term in terms.items()) / sum(map(WEIGHTS.get, terms))


FORMULAS = {
    "LeastAllocated": lambda asked, free: weighted_mean({r: 100 * (free[r] - n) / free[r] for r, n in asked.items()}),
    "MostAllocated": lambda asked, free: weighted_mean({r: 100 * n / free[r] for r, n in asked.items()}),
    "BalancedAllocation": lambda asked, free: 100 * (1 - variance(n / free[r] for r, n in asked.items())),
    "LeastNUMANodes": lambda asked, free: 94,
}


def profile(strategy, name="numafit"):
    resources = [{"name": "cpu", "weight": 2}, {"name": "memory", "weight": 0}, {"name": GPU, "weight": 5}]
    only_zones = {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": Topology.name}]}}
    return topology_profile(name, scoringStrategy={"type": strategy, "resources": resources}) | {"plugins": only_zones}


def scores(rig, name, node="n1"):
    """The estimate from the columns, and the score that replaces it on a node that is confirmed."""
    rig.cluster.review()
    rule = next(rule for rule, _ in rig.planner.placers["numafit"].scorers if isinstance(rule, Topology))
    info, node = rig.info(name), rig.cluster.nodes[node]
    return rule.score(info, rig.cluster.present)[node.slot], rule.exact_score(info, node)


@pytest.mark.parametrize("strategy", FORMULAS)
def test_a_score_is_the_formula_on_the_lowest_zone_that_fits(tmp_path, strategy):
    config, draw, picked = configured(tmp_path, profile(strategy)), random.Random(1).randint, set()
    for _ in range(40):
        rig = Rig(config)
        cpus, gpus = (draw(2, 16), draw(2, 16), 16), (draw(1, 4), draw(1, 4), 4)
        asked = {"cpu": draw(1, 16), "memory": draw(1, 32) * GIB, GPU: draw(1, 4)}
        rig.add_node("n1", cpus, gpus=gpus)
        rig.create(guaranteed("p", asked["cpu"], asked["memory"], asked[GPU]))
        picked.add(zone := next(z for z in range(3) if cpus[z] >= asked["cpu"] and gpus[z] >= asked[GPU]))

        expected = FORMULAS[strategy](asked, {"cpu": cpus[zone], "memory": 32 * GIB, GPU: gpus[zone]})
        assert scores(rig, "p") == pytest.approx((expected, expected))
    assert picked == {0, 1, 2}


@pytest.mark.parametrize(("strategy", "winner"), [("LeastAllocated", "even"), ("MostAllocated", "lopsided")])
def test_a_node_is_ranked_by_the_zone_that_its_kubelet_picks_and_not_by_its_best(tmp_path, strategy, winner):
    rig = Rig(configured(tmp_path, profile(strategy)))
    rig.add_node("lopsided", (4, 16))
    rig.add_node("even", (10, 10))
    rig.create(guaranteed("p", cpu=4))

    assert rig.schedule() == {"p": winner}


def test_the_pods_in_flight_count_in_a_score(tmp_path):
    rig = Rig(configured(tmp_path, profile("LeastAllocated")))
    for name in ("n1", "n2"):
        rig.add_node(name)
    rig.create(guaranteed("a", cpu=4), guaranteed("b", cpu=4))

    assert rig.schedule() == {"a": "n1", "b": "n2"}


def test_each_profile_has_its_own_strategy(tmp_path):
    rig = Rig(configured(tmp_path, profile("MostAllocated", "pack"), profile("LeastAllocated", "spread")))
    rig.add_node("small", (4, 4))
    rig.add_node("large", (16, 16))
    rig.create(guaranteed("packed", cpu=2, schedulerName="pack"), guaranteed("spread", cpu=2, schedulerName="spread"))

    assert rig.schedule() == {"packed": "small", "spread": "large"}


@pytest.mark.parametrize(("cpus", "expected"), [((8, 1, 1), 94), ((4, 4, 1), 82), ((4, 1, 4), 76), ((3, 3, 3), 70)])
def test_least_numa_nodes_counts_the_zones_and_rewards_the_closest(tmp_path, cpus, expected):
    rig = Rig(configured(tmp_path, profile("LeastNUMANodes")))
    distances = ((10, 12, 21), (12, 10, 21), (21, 21, 10))
    rig.nodes["n1"] = node = PaperNode("n1", replace(machine(cpus, policy=BEST_EFFORT), distances=distances))
    rig.put_node(node.node())
    rig.report("n1")
    rig.create(guaranteed("p", cpu=8))

    assert scores(rig, "p")[1] == expected


@pytest.mark.parametrize("strategy", ["LeastNUMANodes", "MostAllocated"])
def test_the_best_node_wins_where_the_pod_must_span_zones(tmp_path, strategy):
    rig = Rig(configured(tmp_path, profile(strategy)))
    for number in range(8):
        rig.add_node(f"three-zones-{number}", (3, 3, 3), policy=BEST_EFFORT)
    rig.add_node("two-zones", (4, 4, 1), policy=BEST_EFFORT)
    rig.create(guaranteed("p", cpu=8))

    assert rig.schedule() == {"p": "two-zones"}


def test_containers_that_land_in_different_zones_are_scored_on_both(tmp_path):
    rig = Rig(configured(tmp_path, profile("MostAllocated")))
    rig.add_node("n1", (6, 6))
    rig.create(pod("p", container("one", 4, "8Gi"), container("two", 4, "8Gi"), schedulerName="numafit"))

    expected = FORMULAS["MostAllocated"]({"cpu": 8, "memory": 16}, {"cpu": 12, "memory": 64})
    assert scores(rig, "p")[1] == pytest.approx(expected)


def whole_zones_left(config):
    rig, draw = Rig(config), random.Random(1).choice
    for number in range(8):
        rig.add_node(f"n{number}", (32, 32), gpus=(4, 4), memory_gib=128)
    for number in range(20):
        gpus = draw((1, 1, 2))
        rig.create(guaranteed(f"p{number}", cpu=4 * gpus, memory=f"{16 * gpus}Gi", gpus=gpus))
        assert rig.schedule()
        rig.start(f"p{number}")
    free = [count for node in rig.nodes.values() for count in node.state.free_devices[0]]
    return free.count(4), sum(free) // 4


def test_the_example_that_packs_gpus_leaves_more_whole_zones_free_than_least_allocated(tmp_path):
    path = tmp_path / "pack-gpus.yaml"
    path.write_text(yaml.safe_load(PACK_GPUS.read_text())["data"]["config.yaml"].replace("nvidia.com/gpu", GPU))

    packed, most_possible = whole_zones_left(read_config(path))
    spread, _ = whole_zones_left(configured(tmp_path, topology_profile(scoringStrategy={"type": "LeastAllocated"})))

    assert packed == most_possible > spread
