"""`simulate` foretells what the running scheduler then does, on random clusters that have come to rest."""

import copy
import random
from math import inf

import pytest
from msgspec.structs import replace

from numafit_scheduler.app import loop
from tests.effort import EFFORT
from tests.scheduler.app.world import GANGS, World

SEEDS = 20 * EFFORT


def fill(live, draw):
    """Leaves running pods only."""
    for _ in range(draw.randrange(4, 20)):
        live.create(draw.randrange(1000))
        live.catch_up(stops=True)
    live.settle()
    for manifest in [each for each in live.pods.values() if not each["spec"].get("nodeName")]:
        live._delete(manifest)
    live.settle()


def submit(live, draw):
    """Returns the manifests of a few pods and perhaps a gang, which the scheduler has not heard of yet."""
    running = set(live.pods)
    for _ in range(draw.randrange(1, 5)):
        live.create(draw.randrange(1000))
    if draw.random() < 0.5:
        live.submit_gang(draw.randrange(1000))
    groups = [live.groups[name] for name in GANGS if name in live.groups]
    return copy.deepcopy(groups + [each for name, each in live.pods.items() if name not in running])


def run_in_the_order_that_simulate_assumes(live):
    """Each unit is admitted before the next is planned, and evictions begin once the queue is empty."""
    live.restart()
    scheduler, preemptions = live.scheduler, []
    carry_out = scheduler._carry_out

    def then_pause(decision):
        carry_out(replace(decision, preemption=None))
        preemptions.extend([decision.preemption] if decision.preemption else [])
        scheduler.enable(False)

    scheduler._carry_out = then_pause
    for _ in range(100):
        live.loop.now += 1  # a gang that has just failed is not tried again at once
        scheduler.enable(True)
        live.catch_up()
        if scheduler._enabled:  # it had nothing to decide
            if not preemptions:
                return
            scheduler.enable(False)
            while preemptions:
                scheduler._preemptor.submit(preemptions.pop(0))
            live.catch_up(stops=True)
    raise AssertionError("the scheduler never comes to rest")


def compare(seed, files):
    """Returns how many pods were placed, and how many were evicted."""
    random.seed(seed)
    draw, live = random.Random(seed), World()
    try:
        fill(live, draw)
        running = copy.deepcopy(live.pods)
        files.objects = [*live.nodes.values(), *live.nrts.values(), *(running[name] for name in sorted(running))]
        forecast = files.simulate(*submit(live, draw)).json
        run_in_the_order_that_simulate_assumes(live)
        assert not live.errors
    finally:
        live.close()
        live.loop.close()

    foretold = {each["pod"]: (each["node"], each["zones"]) for w in forecast["workloads"] for each in w["placed"]}
    bound = (pod for pod in live.cluster.pods.values() if pod.node and pod.name not in running)
    placed = {pod.name: (pod.node, list(pod.placement.zones)) for pod in bound}
    evicted = {f"default/{name}" for name in running if name not in live.pods}
    assert foretold == placed, f"seed {seed}"
    assert {victim for w in forecast["workloads"] for victim in w["preempts"]} == evicted, f"seed {seed}"
    return len(placed), len(evicted)


@pytest.mark.parametrize("first", range(0, SEEDS, 20))
def test_simulate_and_the_scheduler_place_and_evict_the_same_pods(first, world, monkeypatch):
    monkeypatch.setattr(loop, "SLICE_SECONDS", -1)  # the loop then yields after each decision
    monkeypatch.setattr(loop, "SEARCH_SLICE_SECONDS", inf)  # and no unit overtakes one that is searching
    placed, evicted = map(sum, zip(*(compare(seed, world) for seed in range(first, first + 20)), strict=True))

    assert placed > 20  # two programs that did nothing would agree too
    assert evicted > 5
