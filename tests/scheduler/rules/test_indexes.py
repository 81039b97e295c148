"""The rules' columns are caches. However small they are made, and whatever trials have run, the answers stay."""

import pytest

from numafit_scheduler.state import counts, node_labels, pod_counts
from numafit_scheduler.state.trial import Trial
from numafit_scheduler.storage import shelf
from testbed.differential.dice import HOSTNAME, NODE_LABELS, NODES, Dice
from testbed.differential.pods import pod
from tests.scheduler.rig import Rig


def feasible(rig, name):
    info = rig.info(name)
    return {node.name for node in rig.planner.placer_of(info).search(info).nodes()}


def rig_with(labels, manifests):
    rig = Rig()
    for name in NODES:
        rig.add_node(name, labels=labels[name])
    rig.create(*manifests)
    return rig


@pytest.mark.parametrize("seed", range(4))
def test_a_state_that_has_been_through_churn_answers_as_a_new_one_does(seed, monkeypatch):
    dice = Dice(seed)
    labels = {name: dice.labels(NODE_LABELS, 0.9) | {HOSTNAME: name} for name in NODES}

    def draw(name, node):
        manifest = pod(dice, name, node, [], dice.choice(["one", "two"]))
        manifest["spec"]["schedulerName"] = "numafit"
        return manifest

    probes = [draw(f"probe{n}", None) for n in range(40)]
    names = [probe["metadata"]["name"] for probe in probes]
    with monkeypatch.context() as small:
        for module, limit in ((counts, "MAX_COLUMNS"), (pod_counts, "MAX_COLUMNS"), (shelf, "MAX_TRAITS")):
            small.setattr(module, limit, 5 + 60 * (seed % 2))
        for module in (pod_counts, node_labels):
            small.setattr(module, "MAX_KEYS", 2 + 60 * (seed % 2))
        rig, placed = rig_with(labels, probes), {}
        for step in range(120):
            name = f"placed{dice.randrange(20)}"
            if placed.pop(name, None):
                rig.delete(name)
            else:
                placed[name] = draw(name, dice.choice(NODES))
                rig.create(placed[name])
            with Trial(rig.cluster) as trial:
                node = rig.cluster.nodes[dice.choice(NODES)]
                trial.vacate(node, list(node.pods)[: step % 3])
                tried, asked = dice.sample(names, 2)
                trial.place(rig.info(tried), rig.cluster.nodes[dice.choice(NODES)])
                feasible(rig, asked)
        churned = [feasible(rig, name) for name in names]
    fresh = rig_with(labels, [*placed.values(), *probes])

    assert churned == [feasible(fresh, name) for name in names]
    assert len({len(nodes) for nodes in churned}) > 3
