"""--oneshot: one report, and exit."""

import asyncio
import logging
import time

from msgspec.structs import replace

from numafit.errors import SetupError
from numafit.kube.client import ApiError
from numafit.nrt import encode
from numafit.nrt.encode import as_attributes
from numafit.nrt.wire import Name, OwnedNrt
from numafit.policy import Policy
from numafit_agent.agent import Agent
from numafit_agent.kubelet.allocations import Allocatable
from numafit_agent.options import AgentOptions
from numafit_agent.report.build import build_report
from numafit_agent.report.counted_pods import Census
from numafit_agent.report.machine import describe_pci
from numafit_agent.scan.snapshot import Snapshot
from numafit_agent.triggers.queue import Trigger
from numafit_agent.unready import NoKubelet, Unready

PATIENCE_SECONDS = 3  # for a kubelet that is starting

log = logging.getLogger(__name__)


async def report_once(agent: Agent, options: AgentOptions, excluded: frozenset[str]) -> None:
    try:
        for watch in agent.watches:
            await watch.list()
    except ApiError as error:
        hint = ": apply the CRDs in manifests/crds" if error.status == 404 else ""
        raise SetupError(f"cannot list {watch.name}: {error}{hint}") from None
    try:
        try:
            nrt = await _coherent(agent)
        except NoKubelet as problem:
            if not options.no_publish:
                raise
            log.warning("%s. Printing the hardware alone", problem)
            nrt = _hardware_alone(agent, options, excluded, str(problem))
        await agent.publish(nrt)
    except Unready as problem:
        raise SetupError(str(problem)) from None


async def _coherent(agent: Agent) -> OwnedNrt:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            look = await agent.reporter.look({Trigger.POLL})
            if not look.held_back:
                return look.nrt
        except Unready as problem:
            if isinstance(problem, NoKubelet) or problem.stage == "hardware" or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.1)


def _hardware_alone(agent: Agent, options: AgentOptions, excluded: frozenset[str], cause: str) -> OwnedNrt:
    """With no policy in it, since none is known."""
    hardware = agent.observer.hardware()
    report = build_report(Snapshot(hardware, Policy(), Allocatable()), Census())
    nrt = encode(options.node_name, report, excluded=excluded, pci=describe_pci(hardware, agent.observer.pci))
    layout: dict[str, str] = {
        a.name: a.value for a in nrt.attributes if a.name in (Name.CPUS, Name.CORES, Name.SOCKETS, Name.CACHES)
    }
    return replace(nrt, topology_policies=(), attributes=as_attributes(layout | {Name.STALE: cause}))
