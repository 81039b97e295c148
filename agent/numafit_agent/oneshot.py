"""--oneshot: one report, and exit."""

import asyncio
import logging
import time

from msgspec.structs import replace

from numafit.errors import SetupError
from numafit.kube.client import ApiError
from numafit.nrt.encode import as_attributes
from numafit.nrt.wire import Name, OwnedNrt
from numafit.policy import Policy
from numafit_agent.agent import Agent
from numafit_agent.kubelet.allocations import Allocatable
from numafit_agent.options import AgentOptions
from numafit_agent.report.build import build_report
from numafit_agent.scan.snapshot import Snapshot
from numafit_agent.triggers.queue import Trigger
from numafit_agent.unready import NoKubelet, Unready

PATIENCE_SECONDS = 3  # for a kubelet that is starting

log = logging.getLogger(__name__)


async def report_once(agent: Agent, options: AgentOptions) -> None:
    try:
        for watch in agent.watches:
            await watch.list()
    except ApiError as error:
        hint = ": apply the CRDs in manifests/crds" if error.status == 404 else ""
        raise SetupError(f"cannot list {watch.name}: {error}{hint}") from None
    try:
        await agent.publish(await _final_nrt(agent, options))
    except Unready as problem:
        raise SetupError(str(problem)) from None


async def _final_nrt(agent: Agent, options: AgentOptions) -> OwnedNrt:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            draft = agent.reporter.draft(await agent.scanner.snapshot({Trigger.POLL}), time.monotonic())
            if not draft.held_back:
                return draft.nrt
        except NoKubelet as problem:
            if not options.no_publish:
                raise
            log.warning("%s. Printing the hardware alone", problem)
            return _hardware_alone(agent, str(problem))
        except Unready as problem:
            if problem.stage == "hardware" or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.1)


def _hardware_alone(agent: Agent, cause: str) -> OwnedNrt:
    """An NRT that names no policy, since none is known without a kubelet."""
    scanner = agent.scanner
    snapshot = Snapshot(scanner.hardware(), Policy(), Allocatable(), pci=scanner.pci, pci_buses=scanner.pci_buses)
    nrt = agent.reporter.encode(snapshot, build_report(snapshot, ()))
    names = (Name.CPUS, Name.CORES, Name.SOCKETS, Name.CACHES, Name.PCI_BUSES)
    layout: dict[str, str] = {a.name: a.value for a in nrt.attributes if a.name in names}
    return replace(nrt, topology_policies=(), attributes=as_attributes(layout | {Name.STALE: cause}))
