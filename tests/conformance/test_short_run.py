"""A short seed of `make conformance`: the agent, the scheduler and real kubelets."""

import pytest

from testbed.conformance.bursts import PODS, play_bursts
from testbed.conformance.findings import Findings
from testbed.conformance.pod_for_pod import play_pods
from testbed.conformance.view import View
from testbed.programs import start_scheduler


@pytest.fixture(scope="module")
def view(cluster):
    start_scheduler(cluster).wait_ready()
    with View(cluster.api).following() as view:
        yield view


@pytest.mark.parametrize(
    ("pods", "nodes", "admitted", "refused"), [(80, 4, 25, 3), pytest.param(120, 6, 40, 5, marks=pytest.mark.long)]
)
def test_a_bound_pod_is_admitted_and_a_held_pod_is_refused(cluster, view, pods, nodes, admitted, refused):
    findings = play_pods(cluster, view, seed=1, pods=pods, nodes=nodes)
    assert findings.failures == []
    assert findings.counts.total() == pods
    assert findings.counts["admitted"] > admitted
    assert findings.counts["refused with TopologyAffinityError"] > refused


@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_burst_leaves_no_pod_refused_and_none_waiting_that_would_fit(cluster, view, count):
    total = Findings()
    for burst in play_bursts(cluster, view, seed=1, count=count):
        total.add(burst.findings)
        assert total.failures == []
        assert burst.findings.counts.total() == PODS
        assert burst.findings.counts["bound and admitted"] > 10
