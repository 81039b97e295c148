"""Fills a cluster with low-priority pods once, and times urgent pods that must evict some of them."""

import argparse
import gc
import time
from math import nan

import aiohttp
import uvloop

from benchmarks.scheduler.contenders import KUBE_SCHEDULER, NUMAFIT
from benchmarks.scheduler.stage import Stage
from benchmarks.sizes import positive
from numafit.kube.client import Api
from testbed import Cluster

from .contest import URGENT_CPUS, Contest, Outcome
from .residents import HARDWARE, PER_NODE, Residents

CASES = ("pods", "gang")
URGENT_PER_NODE = 2 * (PER_NODE // 2 // URGENT_CPUS)
STALL_TARGET = "target: 250 ms"


async def _single_pods(contest: Contest, count: int) -> None:
    print(f"{count:,} urgent pods of {URGENT_CPUS} CPUs")
    print(f"{'':22}{'bound':>6}{'pods/s':>8}{'CPU/pod':>11}{'victims':>9}{'last evicted':>14}{'last bound':>12}")
    outcomes = []
    for name in (NUMAFIT, KUBE_SCHEDULER):
        outcomes.append(o := await contest.single_pods(name, count))
        print(
            f"  {name:20}{o.bound:6}{o.rate:8.1f}{1000 * o.cpu_seconds / count:8.1f} ms{o.victims:9}"
            f"{o.last_eviction:12.2f} s{o.last_bind:10.2f} s{_faults(o, count)}",
            flush=True,
        )
    ours, theirs = outcomes
    print(
        f"  {'ratio':26}{_ratio(ours.rate, theirs.rate):8.2f}{_ratio(ours.cpu_seconds, theirs.cpu_seconds):8.2f}"
        f"{_ratio(ours.victims, theirs.victims):12.2f}{ours.last_eviction / theirs.last_eviction:12.2f}"
        f"{ours.last_bind / theirs.last_bind:12.2f}    (target: a ratio of pods/s of at least 1)"
    )
    print("  kube-scheduler cuts a pod's backoff short when it has nothing else to try, and evicts at the first try")
    print(f"  numafit's slowest health check takes {1000 * ours.stall:.0f} ms ({STALL_TARGET})", flush=True)


async def _gang(contest: Contest, size: int) -> None:
    print(f"a gang of {size:,} such pods, from the creation of its PodGroup", flush=True)
    o = await contest.gang(size)
    print(f"  its victims are chosen after {o.first_choice:.2f} s (target: 2 s)")
    print(f"  {o.victims:,} victims are evicted after {o.last_eviction:.2f} s")
    print(f"  {o.bound:,} members are bound after {o.last_bind:.2f} s{_faults(o, size)}")
    print(f"  numafit uses {o.cpu_seconds:.1f} s of CPU")
    print(f"  its slowest health check takes {1000 * o.stall:.0f} ms ({STALL_TARGET})", flush=True)


def _faults(outcome: Outcome, count: int) -> str:
    faults = {"not bound before the timeout": count - outcome.bound, "bound where no zone has room": outcome.refused}
    return "".join(f"  {number} {fault}" for fault, number in faults.items() if number)


def _ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else nan


async def _run(cluster: Cluster, options: argparse.Namespace) -> None:
    async with Api(cluster.kubeconfig, "benchmark") as api, aiohttp.ClientSession() as session:
        stage, started = Stage(cluster, api, HARDWARE), time.monotonic()
        residents = Residents(stage, session)
        await stage.grow_to(options.nodes)
        await residents.fill()
        gc.freeze()  # or a collection that walks all the nodes' holdings would hold up the kubelets' stand-in
        print(f"{options.nodes:,} nodes are filled with {PER_NODE} pods each in {time.monotonic() - started:.0f} s")
        contest = Contest(stage, residents, options.timeout)
        for case in options.cases or CASES:
            await (_single_pods(contest, options.pods) if case == "pods" else _gang(contest, options.gang))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.preemption", description=__doc__)
    cases = f"some of {', '.join(CASES)}; by default all. One that is named again runs again on the same cluster"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=cases)
    parser.add_argument("--nodes", type=positive, default=1000)
    parser.add_argument("--pods", type=positive, default=200, help="how many urgent pods come at once")
    parser.add_argument("--gang", type=positive, default=256, help="how many members the gang has")
    parser.add_argument("--timeout", type=positive, default=240, help="how many seconds a contender gets to bind them")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    for case in options.cases or CASES:
        if getattr(options, case) > (most := URGENT_PER_NODE * options.nodes):
            parser.error(f"--{case} must be at most {most}, as a node holds {URGENT_PER_NODE} urgent pods")
    # Without this plugin a pod states its own priority, and needs no PriorityClass.
    with Cluster(apiserver_args=["--disable-admission-plugins=Priority"]) as cluster:
        cluster.install_crds()
        uvloop.run(_run(cluster, options))


if __name__ == "__main__":
    main()
