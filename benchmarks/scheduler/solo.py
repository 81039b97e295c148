"""What is measured of numafit alone."""

import asyncio
import itertools
import statistics
import time
from datetime import datetime

import msgspec

from numafit.kube.objects import LEASES_PATH
from testbed.programs import Program

from . import workloads
from .contenders import BYSTANDER, NUMAFIT, Contender, performing
from .stage import ZONE_CPUS, Stage, each
from .workloads import BACKGROUND, guaranteed

GANG_SIZE, GANG_ROUNDS = 256, 3
WAITING_PODS, CHURNED_PODS = 1000, 500
SINGLE_PODS = 100
RENEWAL_SECONDS = 2


async def gang(stage: Stage) -> str:
    """The group comes last, so that exactly one search is timed. Each round has a new process, with cold caches."""
    pods, seconds = workloads.gang(GANG_SIZE, "gang"), []
    for _ in range(GANG_ROUNDS):
        async with performing(stage, NUMAFIT) as contender, stage.binds() as binds:
            assert contender.program
            await each(pods, stage.create)
            await contender.quiet()
            before = contender.program.metric("scheduler_scheduling_algorithm_duration_seconds_sum")
            await stage.create_group("gang", GANG_SIZE)
            for _ in pods:
                await asyncio.wait_for(binds.get(), 60)
            seconds.append(contender.program.metric("scheduler_scheduling_algorithm_duration_seconds_sum") - before)
        await stage.clear(pods)
        await stage.delete_group("gang")
    return (
        f"a gang of {GANG_SIZE} on {len(stage.nodes):,} nodes is planned in {1000 * statistics.median(seconds):.0f} ms"
    )


async def waiting(stage: Stage) -> str:
    """Two schedulers watch the same churn at the same time, and the waiting pods are those of one."""
    pods, bystander = workloads.too_wide(WAITING_PODS, ZONE_CPUS + 1), Contender(stage, BYSTANDER)
    async with performing(stage, NUMAFIT) as contender:
        assert contender.program and bystander.program
        bystander.program.wait_ready()
        await each(pods, stage.create)
        await contender.quiet()
        attempts = contender.program.metric("scheduler_schedule_attempts_total")
        alone, beside = await _churn(stage, bystander, contender)
        attempts = contender.program.metric("scheduler_schedule_attempts_total") - attempts
    stage.cluster.stop_process(BYSTANDER)
    await stage.clear(pods)
    return (
        f"another scheduler's pod, from its bind to its end, costs {alone:.2f} ms of CPU with nothing waiting, "
        f"and {beside:.2f} ms with {WAITING_PODS:,} pods waiting, of which {attempts:.0f} are tried again"
    )


async def _churn(stage: Stage, *contenders: Contender) -> list[float]:
    before = [contender.cpu_seconds for contender in contenders]
    for node in itertools.islice(itertools.cycle(stage.nodes.values()), CHURNED_PODS):
        pod = await stage.create(workloads.resident("passing", node.name, 4, 1024))
        node.admit(pod)
        await stage.report(node)
        await stage.delete(BACKGROUND, "passing")
        node.release(pod["metadata"]["uid"])
        await stage.report(node)
    await asyncio.gather(*(contender.quiet() for contender in contenders))
    return [1000 * (c.cpu_seconds - start) / CHURNED_PODS for c, start in zip(contenders, before, strict=True)]


async def single(stage: Stage) -> str:
    pods, seconds = workloads.mixed(SINGLE_PODS), []
    async with performing(stage, NUMAFIT), stage.binds() as binds:
        for pod in pods:
            await asyncio.sleep(0.1)
            sent = time.monotonic()
            await stage.create(pod)
            seconds.append((await asyncio.wait_for(binds.get(), 60))[0] - sent)
    await stage.clear(pods)
    return (
        f"one pod on an idle scheduler is bound {1000 * statistics.median(seconds):.1f} ms after the call to create it"
    )


async def start_up(stage: Stage, count: int) -> str:
    """With leader election, and with its probe and its lease watched from launch to the end of a burst."""
    pods, waits, renewals = workloads.small(count), [0.0], list[float]()
    await stage.create(guaranteed("first", 1, 64))
    async with stage.binds() as binds:
        launched = time.monotonic()
        contender = Contender(stage, NUMAFIT, "--leader-elect")
        assert contender.program
        watchers = asyncio.gather(_probe(contender.program, waits), _follow_lease(stage, renewals))
        first = (await asyncio.wait_for(binds.get(), 300))[0] - launched
    # Pausing the process would count as a stall, so this burst is created while it runs.
    async with stage.binds() as binds:
        await each(pods, stage.create)
        for _ in pods:
            await asyncio.wait_for(binds.get(), 60)
    await contender.quiet()
    watchers.cancel()
    await asyncio.gather(watchers, return_exceptions=True)
    peak = contender.peak_mib
    stage.cluster.stop_process(NUMAFIT)
    await stage.clear([*pods, guaranteed("first", 1, 64)])
    late = max((b - a - RENEWAL_SECONDS for a, b in itertools.pairwise(renewals)), default=0)
    residents = sum(len(node.pods) for node in stage.nodes.values())
    return (
        f"with {len(stage.nodes):,} nodes and {residents:,} bound pods: the first bind {first:.1f} s after launch; "
        f"the peak is {peak:.0f} MiB; the slowest health check takes {max(waits):.2f} s; "
        f"the latest of {len(renewals)} lease renewals is {late:.2f} s late"
    )


async def _probe(program: Program, waits: list[float]) -> None:
    while True:
        asked = time.monotonic()
        if (await asyncio.to_thread(program.get, "/healthz"))[0]:
            waits.append(time.monotonic() - asked)
        await asyncio.sleep(0.1)


async def _follow_lease(stage: Stage, renewals: list[float]) -> None:
    params = {"watch": "true", "fieldSelector": "metadata.name=numafit-scheduler"}
    async for lines in stage.api.lines(LEASES_PATH, params, 3600):
        times = (msgspec.json.decode(line)["object"]["spec"]["renewTime"] for line in lines)
        renewals += [datetime.fromisoformat(text).timestamp() for text in times]
