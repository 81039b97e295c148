"""Runs a cluster to try numafit on, until Ctrl-C: `make up`."""

import argparse
import os
import shlex
import sys
import time

from testbed.cluster import CRDS, Cluster
from testbed.demo import showcase
from testbed.demo.showcase import console
from testbed.host.processes import log_tail
from testbed.programs import command


def main() -> int:
    argparse.ArgumentParser(prog="python -m testbed.up", description=__doc__).parse_args()
    return showcase.run(_serve)


def _serve(cluster: Cluster) -> int:
    try:
        _invite(cluster)
        while not (ended := [name for name, process in cluster.processes.items() if process.poll() is not None]):
            time.sleep(1)
    except KeyboardInterrupt:
        console.print("\nStopping the cluster and removing its files.")
        return 0
    raise RuntimeError(f"{ended[0]} exited, so the cluster was stopped:\n{log_tail(cluster.dir / f'{ended[0]}.log')}")


def _invite(cluster: Cluster) -> None:
    # A folder of its own, so that nothing else in the user's PATH is shadowed.
    tools = cluster.dir / "bin"
    tools.mkdir()
    for tool in (cluster.binary("kubectl"), command("kubectl-numafit")):
        (tools / tool.name).symlink_to(tool)
    examples = shlex.quote(f"{os.path.relpath(CRDS.with_name('examples'))}/")
    suggestions = {
        f"kubectl apply -f {examples}": "some pods, a Deployment and a gang",
        "kubectl get pods -o wide": "all run but too-wide",
        "kubectl describe pod too-wide": "why it waits",
        "kubectl numafit zones": "what is free in each zone",
        f"kubectl get noderesourcetopology {showcase.NODES[0]} -o yaml": "what an agent publishes",
    }

    console.print("\nThe cluster is up. In another terminal, in this folder:\n", style="bold")
    console.print(f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}", style="cyan")
    console.print(f'  export PATH={shlex.quote(str(tools))}:"$PATH"', style="cyan")
    console.print("\nThen try:\n", style="bold")
    width = max(map(len, suggestions))
    for line, purpose in suggestions.items():
        console.print(f"  {line:{width}}", style="cyan", end="")
        console.print(f"  # {purpose}", style="dim")
    console.print("\nThe kubelets admit pods for real, but no container runs, so there is no kubectl logs or exec.")
    console.print(f"The programs' logs are in {cluster.dir}. Ctrl-C stops the cluster and removes that folder.")


if __name__ == "__main__":
    sys.exit(main())
