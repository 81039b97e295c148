"""A pod on which a real kubelet would never finish its allocation of CPUs."""

from testbed import Shape
from testbed.programs import start_agent, start_scheduler
from testbed.waiting import wait_for
from tests.scheduler.rig import guaranteed

CONFIG = {
    "topologyManagerPolicy": "best-effort",
    "memoryManagerPolicy": "None",
    "reservedSystemCPUs": "0,4,8,12",
    "cpuManagerPolicyOptions": {"full-pcpus-only": "true", "distribute-cpus-across-numa": "true"},
}


def test_a_pod_that_would_hang_the_kubelet_is_unschedulable_and_a_larger_one_runs(cluster):
    scheduler = start_scheduler(cluster)
    start_agent(cluster, cluster.add_node("n1", Shape(numa_nodes=4, cores=4, threads=2), config=CONFIG)).wait_ready()
    scheduler.wait_ready()
    cluster.api.create_pod(guaranteed("hanging", cpu=22))

    def final_condition():
        conditions = cluster.api.get_pod("hanging")["status"].get("conditions", [])
        return next((c for c in conditions if c["status"] == "True" or "hang the" in c.get("message", "")), None)

    assert wait_for(final_condition, "the pod to be bound or refused").get("reason") == "Unschedulable"
    cluster.api.create_pod(guaranteed("larger", cpu=24))
    assert cluster.api.wait_verdict("larger") == "Admitted"
