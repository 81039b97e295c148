"""python -m testbed.differential: exits with 1 if the two schedulers differ on any pod."""

import argparse
import sys

from .profiles import FILTERS, SCORES
from .run import PODS_PER_ROUND, Findings, compare


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed.differential", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first cluster; the others follow on")
    parser.add_argument("--clusters", type=int, default=27, help=f"each judges {3 * PODS_PER_ROUND} pods")
    options = parser.parse_args()

    def progress(seed: int, found: Findings) -> None:
        for difference in found.differences:
            if difference.startswith(f"seed {seed},"):
                print(difference, flush=True)
        print(f"seed {seed}: {found.pods} pods so far, {len(found.differences)} differences", file=sys.stderr)

    found = compare(range(options.seed, options.seed + options.clusters), progress)
    print(f"{'Rule':32} {'Alone excluded a node':>22} {'Ranked the nodes':>17}")
    for name in dict.fromkeys((*FILTERS, *SCORES)):
        print(f"{name:32} {found.decisive.get(name, ''):>22} {found.ranked.get(name, ''):>17}")
    print(f"{found.pods} pods, of which {found.with_claims} have resource claims and {found.unschedulable} fit nowhere")
    print(f"{found.pairs} feasible nodes in all")
    print(f"{len(found.differences)} differences")
    return bool(found.differences)


if __name__ == "__main__":
    sys.exit(main())
