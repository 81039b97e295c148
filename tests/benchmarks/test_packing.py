"""A short seed of `make bench ONLY=packing`. Its results depend on no clock, so they can be asserted."""

import codecs

import pytest

from benchmarks.packing import mixes
from benchmarks.packing.__main__ import strategies
from benchmarks.packing.runs import PATIENCE, churn, fill

STRATEGIES = strategies()
MIXES = mixes.generated()


@pytest.mark.parametrize("mix", MIXES, ids=lambda mix: mix.title)
def test_the_default_fills_a_cluster_within_a_point_of_the_best_profile(mix):
    used = {name: fill(mix, 40, 1, config) for name, config in STRATEGIES.items()}
    bound = used.pop("upper bound")

    assert bound >= max(used.values())
    assert used["default"] >= max(used.values()) - 0.01
    assert used["default"] > used["LeastAllocated"] + 0.05


@pytest.mark.long
def test_under_churn_whole_node_pods_starve_only_if_small_ones_are_spread():
    packed, spread = (churn(MIXES[0], 40, 1, STRATEGIES[name]).waits for name in ("default", "LeastAllocated"))

    assert max(packed) < PATIENCE < sorted(spread)[len(spread) // 2]


def test_a_trace_is_read_as_a_spreadsheet_saves_it_and_without_the_pods_that_fit_no_node(tmp_path):
    rows = ["cpu_milli,memory_mib,num_gpu,gpu_milli", "3152,5600,1,460", "120000,737280,8,1000", "8000,1024,0,0"]
    (path := tmp_path / "pods.csv").write_bytes(codecs.BOM_UTF8 + "\r\n".join(rows).encode())

    gpu_pods, *_, cpus_alone = mixes.from_trace(path)
    assert (gpu_pods.sizes, cpus_alone.sizes) == ([mixes.Size(4, 5600, 1)], [mixes.Size(8, 1024)])
