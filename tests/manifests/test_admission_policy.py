"""An agent's token writes its own node's NRT and no other."""

import contextlib
import json

import pytest

from testbed import Api, ApiError, container, pod, wait_for

NRTS = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"


def nrt(name):
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "zones": [],
    }


def refusal(api, method, path, body=None):
    try:
        api.request(method, path, body)
    except ApiError as error:
        return str(error)
    return ""


@pytest.fixture(scope="module")
def agent_on(cluster, render, manifests):
    """Gives a client with the token that the kubelet would mount in an agent's pod on that node."""
    # This overlay has the widest role: it may also delete.
    rendered = render(manifests / "overlays/openshift")
    objects = [each for each in rendered.objects if each["kind"] != "SecurityContextConstraints"]
    cluster.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    clients = contextlib.ExitStack()

    def client(node):
        spec = {}
        if node:
            cluster.api.request("POST", "/api/v1/nodes", {"metadata": {"name": node}})
            cluster.api.create_pod(
                pod(node, container(), node=node, namespace="numafit", serviceAccountName="numafit-agent")
            )
            spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": node}}
        path = "/api/v1/namespaces/numafit/serviceaccounts/numafit-agent/token"
        token = cluster.api.request("POST", path, {"spec": spec})["status"]["token"]
        return clients.enter_context(contextlib.closing(Api(cluster.port, token, cluster.certificate)))

    with clients:
        early = client("early")
        trial = ("POST", f"{NRTS}?dryRun=All", nrt("elsewhere"))
        wait_for(lambda: "numafit-agent-own-node" in refusal(early, *trial), "the policy to take effect")
        yield client


def test_an_agent_creates_and_updates_its_own_nrt(cluster, agent_on):
    agent = agent_on("a")

    created = agent.request("POST", NRTS, nrt("a"))
    agent.request("PUT", f"{NRTS}/a", {**created, "zones": [{"name": "node-0", "type": "Node"}]})

    assert cluster.api.get(f"{NRTS}/a")["zones"][0]["name"] == "node-0"


def test_an_agent_may_not_create_another_nodes_nrt(cluster, agent_on):
    message = refusal(agent_on("b"), "POST", NRTS, nrt("b2"))

    assert "HTTP 403" in message
    assert "the agent on node b may not write the NRT of node b2" in message
    assert cluster.api.get(f"{NRTS}/b2") is None


def test_an_agent_may_not_update_or_delete_another_nodes_nrt(cluster, agent_on):
    agent, theirs = agent_on("c"), agent_on("d").request("POST", NRTS, nrt("d"))

    changed = {**theirs, "zones": [{"name": "node-0", "type": "Node"}]}
    assert "may not write the NRT of node d" in refusal(agent, "PUT", f"{NRTS}/d", changed)
    assert "may not write the NRT of node d" in refusal(agent, "DELETE", f"{NRTS}/d")
    assert cluster.api.get(f"{NRTS}/d") == theirs


def test_the_older_api_version_is_covered(agent_on):
    older = {**nrt("e2"), "apiVersion": "topology.node.k8s.io/v1alpha1", "topologyPolicies": []}

    assert "may not write the NRT of node e2" in refusal(
        agent_on("e"), "POST", NRTS.replace("v1alpha2", "v1alpha1"), older
    )


def test_a_token_that_names_no_node_writes_nothing(agent_on):
    assert "this token names no node" in refusal(agent_on(None), "POST", NRTS, nrt("f"))


@pytest.mark.usefixtures("agent_on")
def test_other_exporters_are_not_held_to_the_policy(cluster):
    assert cluster.api.request("POST", NRTS, nrt("g"))["metadata"]["name"] == "g"
