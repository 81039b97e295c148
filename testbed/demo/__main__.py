"""Sends one burst of pods through kube-scheduler and then through numafit, to real kubelets: `make demo`."""

import argparse
import subprocess
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping

from rich import box
from rich.table import Table
from rich.text import Text

from testbed.claim_churn import offering_devices
from testbed.cluster import Cluster
from testbed.demo import burst, claims, showcase
from testbed.demo.burst import BURST, GANG, Fate, State, Workload
from testbed.demo.showcase import console
from testbed.programs import command

Fates = Mapping[str, Fate]

_COLOURS = {State.RUNNING: "green", State.WAITING: "yellow", State.REFUSED: "red"}


def main() -> int:
    argparse.ArgumentParser(prog="python -m testbed.demo", description=__doc__).parse_args()
    return showcase.run(_compare)


def _compare(cluster: Cluster) -> int:
    console.print()
    _say(
        "Each kubelet admits a pod only if its CPUs, memory and GPUs all fit in one zone. A pod that it refuses has "
        "failed for good. The same pods, sized to fragment the zones, now go to each scheduler in turn."
    )
    theirs = _round(cluster, "1. kube-scheduler, which sees each node's totals", "default-scheduler")
    with console.status("deleting those pods"):
        burst.clear(cluster.api)
    ours = _round(cluster, "2. numafit, which sees the zones", "numafit")
    _heading("The zones now (kubectl numafit zones)")
    _show_zones(cluster)
    with console.status("deleting those pods"):
        burst.clear(cluster.api)
    _compare_claims(cluster)
    return conclude(theirs, ours)


def _compare_claims(cluster: Cluster) -> None:
    _heading("3. GPUs through DRA claims")
    _say(
        f"Now a DRA driver offers four more GPUs in each zone, and each pod claims one beside {claims.CPUS} CPUs. No "
        "kubelet refuses a GPU in the wrong zone here: the pod just runs slowly."
    )
    with console.status("waiting for the pods to run"), offering_devices(cluster):
        theirs, ours = (claims.send(cluster, scheduler) for scheduler in ("default-scheduler", "numafit"))
    table = _table("Pod", "kube-scheduler", "numafit")
    for name in ours:
        table.add_row(name, _whereabouts(theirs[name]), _whereabouts(ours[name]))
    counts = (sum(not each.is_aligned for each in pods.values() if each) for pods in (theirs, ours))
    table.add_row("Misaligned", *(f"{count} of {claims.COUNT}" for count in counts), style="bold")
    console.print()
    console.print(table)


def _whereabouts(placed: claims.Placed | None) -> Text:
    if placed is None:
        return Text("not running", "yellow")
    cpus, gpus = ("+".join(map(str, sorted(zones))) for zones in (placed.cpu_zones, placed.gpu_zones))
    return Text(f"{placed.node}: CPUs in {cpus}, GPU in {gpus}", "green" if placed.is_aligned else "red")


def conclude(theirs: Fates, ours: Fates) -> int:
    """Print the score. Returns the exit status, which is 1 if a kubelet refused a pod that numafit bound."""
    _heading("Result")
    table = _table("Scheduler", "Running", "Waiting", "Refused", "Gang")
    for scheduler, fates in (("kube-scheduler", theirs), ("numafit", ours)):
        counts = Counter(fate.state for fate in fates.values())
        cells = [Text(str(counts[state]), _COLOURS[state] if counts[state] else "") for state in State]
        members = sum(fates[name].state is State.RUNNING for name in GANG.pods)
        table.add_row(scheduler, *cells, f"{members} of {GANG.count} running")
    console.print(table)
    if refused := [name for name, fate in ours.items() if fate.state is State.REFUSED]:
        print(f"error: kubelets refused {', '.join(refused)}, which numafit bound. That is a bug.", file=sys.stderr)
        return 1
    console.print()
    _say("The kubelets admitted every pod that numafit bound. To try pods of your own on this cluster: make up")
    return 0


def _round(cluster: Cluster, title: str, scheduler: str) -> Fates:
    _heading(title)
    with console.status("waiting for the kubelets' verdicts"):
        fates = burst.send(cluster.api, scheduler)
    table = _table("Pod", "Asks for", "Node", "Outcome")
    remarks = defaultdict(list)
    for workload in BURST:
        for name in workload.pods:
            fate = fates[name]
            outcome = f"{fate.state.value}: {fate.reason}" if fate.reason else fate.state.value
            table.add_row(name, _demand(workload), fate.node or "-", Text(outcome, _COLOURS[fate.state]))
            if fate.message:
                remarks["The kubelet" if fate.node else "The scheduler", fate.message].append(name)
    console.print(table)
    for (speaker, message), names in remarks.items():
        console.print(f"\n {speaker}, on {', '.join(names)}:")
        _say(message, indent=3, style="italic")
    return fates


def _demand(workload: Workload) -> str:
    gpus = f", {workload.gpus} GPU{'s' * (workload.gpus > 1)}" if workload.gpus else ""
    return f"{workload.cpus} CPUs{gpus}{' (gang)' * workload.gang}"


def _show_zones(cluster: Cluster) -> None:
    zones = [str(command("kubectl-numafit")), "zones", "--kubeconfig", str(cluster.kubeconfig)]
    if status := subprocess.run(zones).returncode:
        raise RuntimeError(f"kubectl-numafit zones exited with {status}")


def _table(*columns: str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))


def _heading(title: str) -> None:
    console.print(f"\n{title}\n", style="bold")


def _say(text: str, indent: int = 0, style: str = "") -> None:
    margin = " " * indent
    lines = textwrap.fill(text, min(console.width, 100), initial_indent=margin, subsequent_indent=margin)
    console.print(lines, style=style)


if __name__ == "__main__":
    sys.exit(main())
