"""Each command from end to end: fill a snapshot, work out a result, print it."""

import asyncio
from argparse import Namespace

from rich.console import Group

from numafit.kube.client import Api
from numafit_kubectl.live import Live
from numafit_kubectl.selector import parse_selector
from numafit_kubectl.snapshot import Snapshot
from numafit_kubectl.terminal import as_json, open_console
from numafit_kubectl.zones import survey, view


def run(arguments: Namespace) -> int:
    return asyncio.run(_zones(arguments))


async def _zones(arguments: Namespace) -> int:
    snapshot = Snapshot(arguments.config, arguments.scheduler_name)
    async with Api(arguments.kubeconfig, "kubectl-numafit", arguments.context) as api:
        await Live(api, snapshot, survey.COLLECTIONS).look()
    survey.require_nodes(snapshot, arguments.nodes)
    result = survey.survey(snapshot, arguments.nodes, parse_selector(arguments.selector))
    if arguments.output == "json":
        print(as_json(result))
    else:
        parts = view.pages(result) if arguments.nodes else view.overview(result, arguments.output == "wide")
        open_console().print(Group(*parts))
    return 0
