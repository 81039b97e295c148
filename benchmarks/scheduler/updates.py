"""What Node updates that help no waiting pod cost the pods that can be placed."""

import asyncio
import contextlib
import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import nan

from numafit.kube.client import MERGE_PATCH, STRATEGIC_PATCH, object_path
from numafit.kube.objects import NODES_PATH
from testbed.api import Object

from . import workloads
from .contenders import NUMAFIT, performing
from .race import Result, race, reasons
from .stage import ZONE_CPUS, Stage, each
from .workloads import POOL_LABEL, TAINTED_POOL, WAITING, WAITING_SCHEDULER

UNSELECTED = "example.com/serial"  # the key of a label and of an annotation that no pod selects
ATTEMPTS = "scheduler_schedule_attempts_total"


class Updates:
    """Half of them change a label. The rest change an annotation, or are a kubelet's heartbeat."""

    def __init__(self, stage: Stage, per_second: int) -> None:
        self._stage, self._per_second = stage, per_second
        self._serials, self._random = itertools.count(), random.Random(4)
        self._answered = 0
        self.touched: set[str] = set()
        self.rates: list[float] = []  # of the updates that the API server answered during each burst

    @contextlib.asynccontextmanager
    async def flowing(self) -> AsyncIterator[None]:
        started, self._answered = time.monotonic(), 0
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._send(tasks, started))
            yield
            sending.cancel()
            self.rates.append(self._answered / (time.monotonic() - started))

    async def _send(self, tasks: asyncio.TaskGroup, started: float) -> None:
        """By the clock, without waiting for the answers, so that a busy API server does not lower the rate."""
        nodes = list(self._stage.nodes)
        for sent in itertools.count():
            await asyncio.sleep(started + sent / self._per_second - time.monotonic())
            tasks.create_task(self._update(self._random.choice(nodes), next(self._serials)))

    async def _update(self, node: str, serial: int) -> None:
        path = object_path(NODES_PATH, node)
        patch: Object = {"metadata": {"annotations" if serial % 2 else "labels": {UNSELECTED: str(serial)}}}
        if serial % 4 == 3:
            beat = (datetime.now(UTC) + timedelta(seconds=serial)).strftime("%Y-%m-%dT%H:%M:%SZ")  # never the same
            path, patch = f"{path}/status", {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": beat}]}}
        self.touched.add(node)
        await self._stage.api.request("PATCH", path, patch, content_type=STRATEGIC_PATCH)
        self._answered += 1


@dataclass(frozen=True)
class Pair:
    """A burst without the updates and one with them, run one after the other."""

    calm: Result
    updated: Result
    retries: float  # the attempts during the updates, beyond one for each pod of the burst

    @property
    def kept(self) -> float:
        """The share of the rate that is left under the updates."""
        return self.updated.rate / self.calm.rate if self.calm.rate else nan


async def compare(stage: Stage, count: int, waiting_count: int, per_second: int, rounds: int) -> str:
    """The waiting pods name a scheduler of their own. The control is a numafit that does not serve that name."""
    pods, updates = workloads.mixed(count), Updates(stage, per_second)
    pairs: defaultdict[bool, list[Pair]] = defaultdict(list)
    tainted = list(stage.nodes)[::100]
    await each(tainted, lambda node: _taint(stage, node))
    await each(waiting := workloads.waiting_for_three_causes(waiting_count, ZONE_CPUS), stage.create)
    for number in range(rounds):
        order = (True, False) if number % 2 else (False, True)
        for serves in order:
            bursts = {flow: await _burst(stage, pods, serves, updates if flow else None) for flow in order}
            pairs[serves].append(Pair(bursts[False][0], *bursts[True]))
    if (found := await reasons(stage, WAITING)) != {"Unschedulable": waiting_count}:
        raise SystemExit(f"all {waiting_count} waiting pods should be Unschedulable, but the reasons are {dict(found)}")
    await stage.clear(waiting)
    await each({*tainted, *updates.touched}, lambda node: _restore(stage, node))

    shares = [1 - full.kept / (control.kept or nan) for full, control in zip(pairs[True], pairs[False], strict=True)]
    lines = (
        f"{statistics.median(updates.rates):.0f} Node updates a second that help no pod, on {len(stage.nodes):,} nodes "
        f"(median of {rounds}; without and with the updates)",
        _row("nothing waiting", pairs[False]),
        _row(f"{waiting_count:,} pods waiting", pairs[True]),
        f"  the loss that is due to the waiting pods is {statistics.median(shares):.0%} (target: under 10%); "
        f"by round, {', '.join(f'{share:.0%}' for share in shares)}",
    )
    return "\n".join(lines)


async def _burst(stage: Stage, pods: Sequence[Object], serves: bool, updates: Updates | None) -> tuple[Result, float]:
    """Also counts the attempts beyond one for each pod. Each burst has a new process, whose ledgers are empty."""
    flags = [f"--scheduler-name={WAITING_SCHEDULER}"] if serves else []
    async with performing(stage, NUMAFIT, *flags) as contender:
        assert contender.program
        before = contender.program.metric(ATTEMPTS)
        result = await race(stage, contender, pods, meanwhile=updates.flowing() if updates else None)
        retries = contender.program.metric(ATTEMPTS) - before - len(pods)
    await stage.clear(pods)
    return result, retries


def _row(title: str, pairs: Sequence[Pair]) -> str:
    calm, updated = Result.median([pair.calm for pair in pairs]), Result.median([pair.updated for pair in pairs])
    loss = 1 - statistics.median(pair.kept for pair in pairs)
    left = "".join(f"; {count} {reason}" for reason, count in (calm.left | updated.left).items())
    return (
        f"  {title:20}{calm.rate:5.0f} and {updated.rate:.0f} pods/s, a loss of {loss:.0%}; "
        f"{calm.cpu_ms:.2f} and {updated.cpu_ms:.2f} ms of CPU a pod; "
        f"at most {max(pair.retries for pair in pairs):,.0f} attempts beyond one for each pod{left}"
    )


async def _taint(stage: Stage, node: str) -> None:
    taint = {"key": POOL_LABEL, "value": TAINTED_POOL, "effect": "NoSchedule"}
    patch = {"metadata": {"labels": {POOL_LABEL: TAINTED_POOL}}, "spec": {"taints": [taint]}}
    await stage.api.request("PATCH", object_path(NODES_PATH, node), patch, content_type=MERGE_PATCH)


async def _restore(stage: Stage, node: str) -> None:
    metadata = {"labels": {POOL_LABEL: None, UNSELECTED: None}, "annotations": {UNSELECTED: None}}
    patch = {"metadata": metadata, "spec": {"taints": None}}
    await stage.api.request("PATCH", object_path(NODES_PATH, node), patch, content_type=MERGE_PATCH)
