"""A stream of pods and gangs on real kubelets, while every part of the cluster is killed in turn."""

import json
import os
import random
import signal
import time
from pathlib import Path

from numafit.bits import parse_list, union
from testbed import wait_for
from testbed.programs import start_scheduler
from tests.scheduler.gangs.stream import Stream, random_job, start_nodes
from tests.scheduler.stage import Stage

CONFIG = {
    "leaderElection": {
        "leaderElect": True,
        "resourceNamespace": "numafit",
        "leaseDuration": "3s",
        "renewDeadline": "2s",
        "retryPeriod": "250ms",
    },
    "clientConnection": {"qps": 20, "burst": 1},  # so that a fault often falls between two binds of a gang
}


def freeze_if_restartable(node):
    """A kubelet writes a manager's pool and its entries in turn. If it is killed in between, it never starts again."""
    os.kill(node.pid, signal.SIGSTOP)
    threads = Path(f"/proc/{node.pid}/task")
    wait_for(lambda: all("(stopped)" in each.read_text() for each in threads.glob("*/status")), "the kubelet to freeze")
    if not (is_whole := has_whole_cpu_state(node) and has_whole_memory_state(node)):
        os.kill(node.pid, signal.SIGCONT)
    return is_whole


def has_whole_cpu_state(node):
    state = json.loads((node.root_dir / "cpu_manager_state").read_text())
    held = (cpus for pod in state.get("entries", {}).values() for cpus in pod.values())
    return union(map(parse_list, (state["defaultCpuSet"], *held))).bit_count() == node.shape.cpu_count


def has_whole_memory_state(node):
    state = json.loads((node.root_dir / "memory_manager_state").read_text())
    blocks = [block for pod in state.get("entries", {}).values() for container in pod.values() for block in container]
    zones = state["machineState"].values()
    assigned = sum(zone["numberOfAssignments"] for zone in zones)
    reserved = sum(amounts["reserved"] for zone in zones for amounts in zone["memoryMap"].values())
    return (assigned, reserved) == (sum(len(b["numaAffinity"]) for b in blocks), sum(b["size"] for b in blocks))


class Faults:
    def __init__(self, cluster, rng):
        self._cluster, self._rng = cluster, rng
        self.replicas = [start_scheduler(cluster, config=CONFIG, name=f"scheduler-{n}") for n in "ab"]
        self.agents = start_nodes(cluster, ["n0", "n1", "n2"])
        self.kubelet_outages = []  # the node, when it was killed, and when it was ready again

    def supervise(self):
        """As a kubelet would. A replica may end by itself only because the other took the lease."""
        for replica in self.replicas:
            if replica.process.poll() is not None:
                assert "lost the lease" in replica.log.splitlines()[-1]
                replica.stop()
                replica.start()

    def leader(self):
        self.supervise()
        return next((each for each in self.replicas if each.metric("leader_election_master_status")), None)

    def binds(self):
        self.supervise()
        return sum(each.metric("scheduler_schedule_attempts_total", result="scheduled") for each in self.replicas)

    def kill_the_leader(self):
        leader = wait_for(self.leader, "a leader")
        leader.stop(grace=0)
        leader.start()

    def kill_the_api_server(self):
        self._cluster.stop_apiserver()
        self._cluster.start_apiserver()

    def kill_the_agents(self):
        for agent in self._rng.sample(list(self.agents.values()), 2):
            agent.stop(grace=0)
            agent.start()

    def kill_a_kubelet(self):
        node, killed_at = self._cluster.nodes[self._rng.choice(list(self.agents))], time.monotonic()
        wait_for(lambda: freeze_if_restartable(node), "the kubelet to have whole state files")
        node.stop_kubelet(signal.SIGKILL)
        node.start_kubelet()
        node.wait_ready()
        self.kubelet_outages.append((node.name, killed_at, time.monotonic()))

    def explain(self, refusal):
        """A kubelet that starts admits its pods before its device plugins register, and still counts departed ones."""
        return refusal.reason in ("UnexpectedAdmissionError", "TopologyAffinityError") and any(
            node == refusal.node and refusal.unbound_at < ready_at and killed_at < refusal.seen_at
            for node, killed_at, ready_at in self.kubelet_outages
        )


def test_no_gang_is_left_half_bound_and_no_pod_forgotten_or_refused_without_cause(cluster):
    rng = random.Random(10)
    faults = Faults(cluster, rng)
    # Pods end by deletion, which is announced, so a restarting kubelet is the only excuse for a refusal.
    stream = Stream(Stage(cluster), lambda name, node: cluster.api.delete_pod(name))
    leader, kubelet, agents = faults.kill_the_leader, faults.kill_a_kubelet, faults.kill_the_agents
    plan = [leader, agents, kubelet, faults.kill_the_api_server, kubelet, leader]
    wait_for(faults.leader, "a leader")

    for turn, fault in enumerate(plan):
        stream.run_until(lambda: faults.supervise() or len(stream.waiting) < 4, "room in the backlog")
        before = faults.binds()
        for index in range(5):
            stream.submit(f"job{turn}{index}", random_job(rng, gang=index % 2 == 0))
        stream.run_until(lambda before=before: faults.binds() != before or not stream.waiting, "a bind")
        fault()
    stream.run_until(lambda: faults.supervise() or not stream.waiting, "every job to run")

    assert len(stream.done) == 5 * len(plan)
    assert [refusal for refusal in stream.refusals if not faults.explain(refusal)] == [], faults.kubelet_outages
    for program in (*faults.replicas, *faults.agents.values()):
        assert "Traceback" not in program.log
