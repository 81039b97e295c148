"""The CRDs, as a real API server serves and enforces them."""

import pytest

from testbed import ApiError
from testbed.api import MERGE_PATCH
from testbed.cluster import CRDS

NRTS = "/apis/topology.node.k8s.io/{}/noderesourcetopologies"
GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"
ZONE = {
    "name": "node-0",
    "type": "Node",
    "parent": "socket-0",
    "attributes": [{"name": "a", "value": "b"}],
    "costs": [{"name": "node-0", "value": 10}],
    "resources": [{"name": "memory", "capacity": "32Gi", "allocatable": 1000, "available": "1k"}],
}


def create_nrt(cluster, name, version="v1alpha2", **fields):
    head = {"apiVersion": f"topology.node.k8s.io/{version}", "kind": "NodeResourceTopology"}
    return cluster.api.request("POST", NRTS.format(version), {**head, "metadata": {"name": name}, **fields})


def create_group(cluster, name, **fields):
    head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return cluster.api.request("POST", GROUPS, {**head, "metadata": {"name": name}, **fields})


def test_the_folder_applies_as_files_and_as_a_kustomization(cluster):
    as_files, as_kustomization = (cluster.kubectl("apply", how, CRDS, "-o", "name").split() for how in ("-f", "-k"))
    assert as_files == as_kustomization
    assert len(as_files) == 2


def test_an_nrt_keeps_every_field_and_is_served_in_both_versions(cluster):
    fields = {"zones": [ZONE], "topologyPolicies": ["None"], "attributes": [{"name": "x", "value": "y"}]}
    assert fields.items() <= create_nrt(cluster, "full", **fields).items()

    old = cluster.api.get(f"{NRTS.format('v1alpha1')}/full")
    assert (old["zones"], old["topologyPolicies"]) == ([ZONE], ["None"])
    assert "attributes" not in old
    assert "full" in cluster.kubectl("get", "node-res-topo")


def test_nrts_are_stored_as_v1alpha2(cluster):
    crd = cluster.api.get(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/noderesourcetopologies.topology.node.k8s.io"
    )
    assert crd["status"]["storedVersions"] == ["v1alpha2"]


def test_only_v1alpha1_requires_the_policies(cluster):
    assert create_nrt(cluster, "bare", zones=[])["zones"] == []
    with pytest.raises(ApiError, match="topologyPolicies: Required"):
        create_nrt(cluster, "old", "v1alpha1", zones=[])


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "zones: Required"),
        ({"zones": [{"name": "node-0"}]}, "type: Required"),
        ({"zones": [], "attributes": [{"name": "x"}]}, "value: Required"),
        ({"zones": [ZONE | {"costs": [{"name": "node-0", "value": "10"}]}]}, "must be of type integer"),
        ({"zones": [ZONE | {"resources": [{"name": "cpu", "capacity": 1, "allocatable": 1}]}]}, "available: Required"),
        ({"zones": [ZONE | {"resources": [ZONE["resources"][0] | {"available": "1GB"}]}]}, "should match"),
    ],
)
def test_a_malformed_nrt_is_refused(cluster, fields, complaint):
    with pytest.raises(ApiError, match=complaint):
        create_nrt(cluster, "malformed", **fields)


def test_a_pod_groups_status_is_a_subresource_that_kubectl_shows(cluster):
    spec = {"minMember": 4, "minResources": {"cpu": 8, "memory": "1Gi"}, "scheduleTimeoutSeconds": 30}
    status = {"phase": "Running", "running": 3, "succeeded": 2, "failed": 1}
    status |= {"occupiedBy": "default/job", "scheduleStartTime": "2025-01-01T00:00:00Z"}
    assert "status" not in create_group(cluster, "gang", spec=spec, status=status)

    group = cluster.api.request("PATCH", f"{GROUPS}/gang/status", {"status": status}, MERGE_PATCH)

    assert (group["spec"], group["status"]) == (spec, status)
    header, row = (line.split() for line in cluster.kubectl("get", "pg", "gang").splitlines())
    assert header == ["NAME", "PHASE", "MINMEMBER", "RUNNING", "SUCCEEDED", "FAILED", "AGE"]
    assert row[:-1] == ["gang", "Running", "4", "3", "2", "1"]


def test_min_member_may_be_absent_but_not_zero(cluster):
    assert create_group(cluster, "open", spec={})["spec"] == {}
    with pytest.raises(ApiError, match="greater than or equal to 1"):
        create_group(cluster, "empty", spec={"minMember": 0})
