"""Fills and churns clusters of paper nodes under each scoring strategy, with the same seeded pods."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import yaml

from benchmarks.sizes import positive
from numafit_scheduler.config import Config, read_config
from testbed.paper import GPU
from testbed.programs import CONFIG_HEADER, scoring_by

from . import mixes
from .runs import LOAD, PATIENCE, Churned, churn, fill

PACK_GPUS = Path(__file__).parents[2] / "manifests/profiles/pack-gpus.yaml"

T = TypeVar("T")


def strategies() -> dict[str, Config | None]:
    texts = {name: json.dumps(CONFIG_HEADER | scoring_by(name)) for name in ("LeastAllocated", "MostAllocated")}
    texts["pack-gpus"] = yaml.safe_load(PACK_GPUS.read_text())["data"]["config.yaml"].replace("nvidia.com/gpu", GPU)
    configs: dict[str, Config | None] = {"default": Config()}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            (path := Path(folder, name)).write_text(text)
            configs[name] = read_config(path)
    return configs | {"upper bound": None}


class Run:
    def __init__(self, pool: Executor, options: argparse.Namespace) -> None:
        self._pool, self._nodes, self._seeds = pool, options.nodes, range(1, 1 + options.seeds)
        self._strategies = strategies()

    def fill(self, cases: Sequence[mixes.Mix]) -> None:
        print(f"Filling {self._nodes} nodes: the share of the GPUs, or else the CPUs, in use (and in the worst seed)")
        _print_row("", self._strategies)
        for mix in cases:
            _print_row(mix.title, (f"{fmean(each):.1%} ({min(each):.1%})" for each in self._each(fill, mix)))

    def churn(self, cases: Sequence[mixes.Mix]) -> None:
        print(f"\nChurn at {LOAD:.0%} load. Waits are in mean lifetimes, and a pod that waits {PATIENCE} has starved")
        _print_row("", self._strategies)
        for mix in cases:
            results: list[list[Churned]] = self._each(churn, mix)
            waits = [[wait for each in seeds for wait in each.waits] for seeds in results]
            _print_row(mix.title, (f"{fmean(each.used for each in seeds):.1%}" for seeds in results))
            _print_row(
                "  the largest pods: starved", (f"{sum(w >= PATIENCE for w in ws)} of {len(ws)}" for ws in waits)
            )
            _print_row("  mean and longest wait", (f"{fmean(ws):.2f}, {max(ws):.2f}" if ws else "-" for ws in waits))

    def _each(self, experiment: Callable[[mixes.Mix, int, int, Config | None], T], mix: mixes.Mix) -> list[list[T]]:
        """For each strategy, the result of each seed."""
        run, configs = partial(experiment, mix, self._nodes), self._strategies.values()
        futures = [[self._pool.submit(run, seed, config) for seed in self._seeds] for config in configs]
        return [[future.result() for future in seeds] for seeds in futures]


def _print_row(title: str, cells: Iterable[str]) -> None:
    print(f"{title:56}{''.join(f'{cell:>17}' for cell in cells)}", flush=True)


def _read_trace(name: str) -> list[mixes.Mix]:
    try:
        if found := mixes.from_trace(Path(name)):
            return found
        problem = "none of its pods fits a node"
    except KeyError as error:
        problem = f"it has no column {error}"
    except (OSError, ValueError, TypeError) as error:
        problem = str(error)
    raise SystemExit(f"cannot use the trace {name}: {problem}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.packing", description=__doc__)
    text = "pod lists of the openb trace, in place of the generated pods; by default those in $TRACE"
    parser.add_argument("traces", nargs="*", metavar="CSV", default=os.environ.get("TRACE", "").split(), help=text)
    parser.add_argument("--nodes", type=positive, default=100)
    parser.add_argument("--seeds", type=positive, default=5)
    options = parser.parse_args()
    sources = [_read_trace(name) for name in options.traces] or [mixes.generated()]
    with ProcessPoolExecutor() as pool:
        run = Run(pool, options)
        run.fill([mix for source in sources for mix in source])
        run.churn([source[0] for source in sources])


if __name__ == "__main__":
    main()
