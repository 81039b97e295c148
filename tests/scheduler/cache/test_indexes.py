"""The rules' columns are caches. However small they are made, and whatever trials have run, the answers stay."""

import pytest

from numafit_scheduler.cache.indexes import counts, node_labels
from numafit_scheduler.cache.trial import Trial
from numafit_scheduler.rules.pods import counts as pod_counts
from numafit_scheduler.rules.volumes import volume_index
from testbed.differential.dice import HOSTNAME, NODE_LABELS, NODES, Dice
from testbed.differential.pods import pod
from tests.scheduler.rig import Rig
from tests.scheduler.rules.manifests import claim, drop, mounts, plain, put, storage_class, volume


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
        for module in (counts, pod_counts):
            small.setattr(module, "MAX_COLUMNS", 5 + 60 * (seed % 2))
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
                trial.remove_pods(node, list(node.pods)[: step % 3])
                tried, asked = dice.sample(names, 2)
                trial.place(rig.info(tried), rig.cluster.nodes[dice.choice(NODES)])
                feasible(rig, asked)
        churned = [feasible(rig, name) for name in names]
    fresh = rig_with(labels, [*placed.values(), *probes])

    assert churned == [feasible(fresh, name) for name in names]
    assert len({len(nodes) for nodes in churned}) > 3


def test_free_volumes_are_found_while_they_and_their_nodes_come_and_go(rig, monkeypatch):
    monkeypatch.setattr(volume_index, "MAX_TRAITS", 2)
    dice, kinds, volumes = Dice(0), ["a", "b", "c"], {}
    put(rig, *map(storage_class, kinds), *(claim(kind, "5Gi", kind) for kind in kinds))
    rig.create(*(plain(kind, volumes=mounts(kind)) for kind in kinds))
    for step in range(1500):
        name, node = f"v{dice.randrange(150)}", f"n{dice.randrange(30)}"
        if volumes.pop(name, None):
            drop(rig, "PersistentVolume", name)
        else:
            host = node if dice.chance(0.3) else f"absent{step}"
            _, size, kind = volumes[name] = (host, dice.randint(1, 9), dice.choice(kinds))
            put(rig, volume(name, host, f"{size}Gi", kind))
        if step < 300 and step % 5 == 0:
            if rig.nodes.pop(node, None):
                rig.cluster.drop_node(node)
            else:
                rig.add_node(node, report=False)
            rig.cluster.review()
        if step % 7 == 0:
            wanted = dice.choice(kinds)
            hosts = {host for host, size, kind in volumes.values() if kind == wanted and size >= 5}
            assert feasible(rig, wanted) == hosts & rig.nodes.keys()
