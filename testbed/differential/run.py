"""The run: build a world, judge some pods, stir it, judge some more, and clear it away."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from testbed.api import Object
from testbed.cluster import Cluster

from . import profiles, upstream
from .answer import differences
from .dice import Dice
from .ours import Numafit
from .world import World, furnish

PODS_PER_ROUND = 40


@dataclass
class Findings:
    pods: int = 0
    with_claims: int = 0
    pairs: int = 0  # of a pod and a node that both found feasible
    unschedulable: int = 0
    decisive: Counter[str] = field(default_factory=Counter)
    ranked: Counter[str] = field(default_factory=Counter)  # by plugin: for how many pods its scores varied
    differences: list[str] = field(default_factory=list)


def compare(seeds: Iterable[int], progress: Callable[[int, Findings], None] = lambda *_: None) -> Findings:
    """Each seed gives one world, and three rounds of pods. Those of the third have resource claims."""
    # With no controller to remove them, that plugin's finalizers would keep claims and volumes for ever.
    with Cluster(apiserver_args=["--disable-admission-plugins=StorageObjectInUseProtection"]) as cluster:
        furnish(cluster.api)
        numafit = Numafit(cluster.api, cluster.dir)
        findings = Findings(decisive=numafit.decisive)
        for seed in seeds:
            dice = Dice(seed)
            world = World(cluster.api, dice)
            _round(cluster, numafit, world.probes, dice, findings, seed)
            world.stir()
            _round(cluster, numafit, world.probes, dice, findings, seed)
            _round(cluster, numafit, world.claiming_probes, dice, findings, seed)
            world.clear()
            progress(seed, findings)
    return findings


def _round(
    cluster: Cluster,
    numafit: Numafit,
    make: Callable[[int], Iterable[Object]],
    dice: Dice,
    findings: Findings,
    seed: int,
) -> None:
    profile, probes = profiles.profile(dice), list(make(PODS_PER_ROUND))
    numafit.configure(profile)
    numafit.catch_up()
    answers = upstream.ask(cluster, profile, probes)
    for probe in probes:
        name = probe["metadata"]["name"]
        ours, theirs = numafit.ask(probe), answers[name]
        findings.pods += 1
        findings.with_claims += "resourceClaims" in probe["spec"]
        findings.pairs += len(ours.nodes & theirs.nodes)
        findings.unschedulable += not theirs.nodes
        findings.ranked.update(plugin for plugin, scores in theirs.scores.items() if len(set(scores.values())) > 1)
        for difference in differences(probe, ours, theirs, numafit.weights):
            given = json.dumps({"labels": probe["metadata"].get("labels"), "spec": probe["spec"], "profile": profile})
            findings.differences.append(f"seed {seed}, {name}: {difference}\n  {given}")
