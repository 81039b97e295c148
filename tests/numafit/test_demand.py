"""From a pod's spec to what it asks of the node and of the zones."""

import pytest

from numafit.demand import Role
from tests.numafit.scenarios import GIB, GPU, HUGEPAGES, app, burstable, init, pod, sidecar


def asking(**resources):
    return {"role": "app", "resources": resources}


def test_a_guaranteed_pod_asks_the_zones_for_everything():
    (request,) = pod(app(4, "2Gi", gpus=1, hugepages="1Gi")).containers
    assert (request.cpus, request.devices) == (4, ((GPU, 1),))
    assert dict(request.memory) == {"memory": 2 * GIB, HUGEPAGES: GIB}


def test_requests_equal_to_limits_in_another_spelling_are_guaranteed():
    demand = pod(asking(requests={"cpu": "2000m", "memory": "1024Mi"}, limits={"cpu": 2, "memory": "1Gi"}))
    assert demand.pod.cpus == 2


@pytest.mark.parametrize(
    "other",
    [
        burstable(app(1)),
        asking(limits={"cpu": "1"}),
        asking(requests={"cpu": "1", "memory": "1Gi"}),
        asking(limits={"cpu": "0", "memory": "1Gi"}),
        {"role": "init"},
    ],
    ids=["lower request", "no memory", "no limits", "a limit of 0", "bare init container"],
)
def test_one_container_that_is_not_guaranteed_unpins_the_pod_but_not_its_devices(other):
    whole = pod(app(4, gpus=1, hugepages="1Gi"), other).pod
    assert (whole.cpus, whole.memory, whole.devices) == (0, (), ((GPU, 1),))


def test_a_best_effort_pod_asks_only_for_a_slot():
    demand = pod(asking())
    assert demand.totals == (("pods", 1),)
    assert not demand.may_be_zoned


def test_fractional_cpus_count_for_the_node_but_not_for_a_zone():
    demand = pod(app(14), app("4500m"))
    assert (dict(demand.totals)["cpu"], demand.pod.cpus) == (18500, 14)
    assert dict(demand.pod.memory) == {"memory": 2 * GIB}


def test_containers_come_in_the_order_of_admission():
    roles = [request.role for request in pod(init(1), sidecar(1), init(1), app(1)).containers]
    assert roles == [Role.INIT, Role.SIDECAR, Role.INIT, Role.APP]


@pytest.mark.parametrize(
    ("containers", "cpus"),
    [
        ((init(8), init(3), app(2), app(2)), 8),
        ((init(3), app(2), app(2)), 4),
        ((sidecar(2), app(3)), 5),
        ((sidecar(2), init(8), app(1)), 10),
        ((init(8), sidecar(2), app(1)), 8),
    ],
)
def test_a_pod_needs_the_most_that_runs_at_one_time(containers, cpus):
    demand = pod(*containers)
    assert (demand.pod.cpus, dict(demand.totals)["cpu"]) == (cpus, cpus * 1000)


def test_overhead_counts_for_the_node_but_not_for_a_zone():
    demand = pod(app(2, "1Gi"), overhead={"cpu": "250m", "memory": "1Gi"})
    assert dict(demand.totals) == {"cpu": 2250, "memory": 2 * GIB, "pods": 1}
    assert demand.pod == pod(app(2, "1Gi")).pod


def test_pod_level_requests_replace_the_containers_totals_and_pin_only_devices():
    demand = pod(app(2, "1Gi", gpus=1), resources={"requests": {"cpu": "6"}}, overhead={"cpu": "1"})
    assert dict(demand.totals) == {"cpu": 7000, "memory": GIB, GPU: 1, "pods": 1}
    assert (demand.pod.cpus, demand.pod.memory, demand.pod.devices) == (0, (), ((GPU, 1),))


def test_a_pod_level_limit_is_the_request_only_where_no_container_has_one():
    demand = pod(asking(requests={"cpu": "1"}), resources={"limits": {"cpu": "6", "memory": "2Gi"}})
    assert dict(demand.totals) == {"cpu": 1000, "memory": 2 * GIB, "pods": 1}


def test_empty_pod_level_resources_unpin_a_pod_that_has_no_status_yet():
    demand = pod(app(2), resources={})
    assert (demand.totals, demand.may_be_zoned) == (pod(app(2)).totals, False)


def test_hugepages_that_no_app_container_wants_are_missing_from_the_pods_hint():
    demand = pod(sidecar(1, hugepages="1Gi"), app(1))
    assert HUGEPAGES in dict(demand.totals)
    assert HUGEPAGES not in dict(demand.pod.memory)


def test_pods_that_ask_for_the_same_share_one_demand():
    assert pod(app(2), nodeName="a") is pod(app(2), priority=7)
