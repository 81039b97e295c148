"""The two experiments: filling a cluster once, and keeping it busy while pods come and go."""

import heapq
import random
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

from msgspec import Struct

from numafit.resources import CPU, MEMORY
from numafit.zones import Machine
from numafit_scheduler.config import Config

from .fleet import Fleet, OneMachine, allocatable
from .mixes import Mix, Size

LOAD = 0.9
WARM_UP, MEASURED, PATIENCE = 4, 4, 1  # in mean lifetimes of a pod


class Churned(Struct, frozen=True):
    used: float  # the mean share
    waits: list[float]  # of the largest pods, in mean lifetimes; one that starved is listed with PATIENCE or more


def fill(mix: Mix, nodes: int, seed: int, config: Config | None) -> float:
    """Returns the share that is in use once the pods have asked for all of it. Without a config, an upper bound."""
    machines, draw, sizes = _machines(mix, nodes), random.Random(seed), list[Size]()
    total = left = allocatable(machines)[mix.resource]
    while left > 0:
        sizes.append(draw.choice(mix.sizes))
        left -= sizes[-1].limits.get(mix.resource, 0)
    if config is None:
        return min(1, _most_used(machines, sizes, mix.resource) / total)
    fleet, used = Fleet(machines, config), 0
    for number, size in enumerate(sizes):
        fleet.create(number, size)
        if fleet.schedule():
            used += size.limits.get(mix.resource, 0)
        else:
            fleet.delete(number)
    return used / total


def churn(mix: Mix, nodes: int, seed: int, config: Config | None) -> Churned:
    """Pods arrive at random and run for a random time, whose mean is 1. Without a config they run on one machine."""
    machines, draw = _machines(mix, nodes), random.Random(seed)
    fleet, totals = Fleet(machines, config) if config else OneMachine(machines), allocatable(machines)
    asked = {r: fmean(size.limits.get(r, 0) for size in mix.sizes) for r in (CPU, MEMORY, mix.resource)}
    rate = LOAD * min(totals[resource] / amount for resource, amount in asked.items())  # of the scarcest resource
    first, last = WARM_UP, WARM_UP + MEASURED
    pods: list[tuple[float, float, Size]] = []  # when each arrives, and how long it runs
    while (now := (pods[-1][0] if pods else 0) + draw.expovariate(rate)) < last + PATIENCE:
        pods.append((now, draw.expovariate(1), draw.choice(mix.sizes)))
    events = [(arrival, True, number) for number, (arrival, _, _) in enumerate(pods)]
    starts: dict[int, float] = {}
    while events and events[0][0] < last + PATIENCE:
        now, is_arrival, number = heapq.heappop(events)
        if is_arrival:
            fleet.create(number, pods[number][2])
        else:
            fleet.delete(number)
        for number in fleet.schedule():
            starts[number] = now
            heapq.heappush(events, (now + pods[number][1], False, number))

    def amount(number: int) -> int:
        return pods[number][2].limits.get(mix.resource, 0)

    used = sum(amount(n) * max(0, min(last, start + pods[n][1]) - max(first, start)) for n, start in starts.items())
    largest = max(size.limits.get(mix.resource, 0) for size in mix.sizes)
    large = [n for n, (arrival, _, _) in enumerate(pods) if amount(n) == largest and first <= arrival < last]
    return Churned(used / MEASURED / totals[mix.resource], [starts.get(n, last + PATIENCE) - pods[n][0] for n in large])


def _machines(mix: Mix, nodes: int) -> list[Machine]:
    return list(islice(cycle(mix.machines), nodes))


def _most_used(machines: Sequence[Machine], sizes: Sequence[Size], resource: str) -> float:
    """No choice of pods does better than one machine that takes the thriftiest first, and a part of the last."""
    bounds = []
    for other in (CPU, MEMORY):
        left, used = float(allocatable(machines)[other]), 0.0
        for limits in sorted((size.limits for size in sizes), key=lambda each: -each.get(resource, 0) / each[other]):
            part = min(1, left / limits[other])
            left, used = left - part * limits[other], used + part * limits.get(resource, 0)
        bounds.append(used)
    return min(bounds)
