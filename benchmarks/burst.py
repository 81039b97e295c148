"""Times bursts of 40 pods on six nodes with real kubelets, from the first request to create a pod to the last bind."""

import statistics
from collections.abc import Callable

from testbed import Cluster
from testbed.api import Object
from testbed.conformance.bursts import PODS, Bursts, six_nodes
from testbed.conformance.view import View
from testbed.programs import start_scheduler

SEED = 1
ROUNDS = 5
TARGET_SECONDS = 2


def _without_init_containers(manifest: Object) -> Object:
    sidecars = [each for each in manifest["spec"]["initContainers"] if "restartPolicy" in each]
    return manifest | {"spec": manifest["spec"] | {"initContainers": sidecars}}


# An init container's surplus memory comes back only when it has run, and a pod that needs it must wait for that.
KINDS: dict[str, Callable[[Object], Object]] = {
    "mixed pods": dict,
    "no plain init containers": _without_init_containers,
}


def _measure(bursts: Bursts, numbers: range, kind: str) -> str:
    results = [bursts.play([*map(KINDS[kind], bursts.pods(number))], with_deletions=False) for number in numbers]
    if disagreements := [each for burst in results for each in burst.findings.disagreements]:
        raise SystemExit("\n".join(["the time of a burst that went wrong means nothing:", *disagreements]))
    bound = statistics.mean(len(burst.bind_seconds) for burst in results)
    half = statistics.median(statistics.median(burst.bind_seconds) for burst in results)
    last = [burst.bind_seconds[-1] for burst in results]
    return f"  {kind:26}{bound:6.1f}{half:10.2f} s{statistics.median(last):9.2f} s{max(last):9.2f} s"


def main() -> None:
    with Cluster() as cluster:
        cluster.install_crds()
        start_scheduler(cluster).wait_ready()
        with View(cluster.api).following() as view, six_nodes(cluster, view, SEED) as bursts:
            print(
                f"bursts of {PODS} pods on six nodes (median of {ROUNDS}; target: last bind within {TARGET_SECONDS} s)"
            )
            print(f"  {'':26}{'bound':>6}{'half bound':>12}{'last bind':>11}{'slowest':>11}")
            for index, kind in enumerate(KINDS):
                print(_measure(bursts, range(index * ROUNDS, (index + 1) * ROUNDS), kind), flush=True)


if __name__ == "__main__":
    main()
