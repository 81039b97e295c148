"""Real kubelets with their agents, under one scheduler."""

from numafit_scheduler.pod import SCHEDULED
from testbed import wait_for


class Pods:
    """Creates pods for one test, and clears them away afterwards."""

    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api

    def run(self, *manifests):
        for manifest in manifests:
            self.api.create_pod(manifest)
            assert self.api.wait_phase(manifest["metadata"]["name"])["status"]["phase"] == "Running"

    def held(self, name, saying):
        def condition():
            conditions = self.api.get_pod(name)["status"].get("conditions", ())
            return next((c for c in conditions if c["type"] == SCHEDULED and saying in c.get("message", "")), None)

        return wait_for(condition, f"{name} to be held with {saying!r}")

    def events(self, reason):
        return [event for event in self.api.get("/api/v1/events")["items"] if event["reason"] == reason]

    def clear(self):
        for path in ("/api/v1/namespaces/default/pods?gracePeriodSeconds=0", "/api/v1/namespaces/default/events"):
            self.api.request("DELETE", path)
        path = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
        wait_for(lambda: "numafit/pods" not in str(self.api.get(path)), "the nodes to be empty")
