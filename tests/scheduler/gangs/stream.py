"""A seeded stream of gangs and single pods on real kubelets. It plays the job operators, and keeps the record."""

import time
from dataclasses import dataclass, field

from testbed import Device, wait_for
from testbed.paper import GPU
from testbed.programs import start_agent
from tests.scheduler.rig import guaranteed

GPUS = {"n0": (4, 2), "n1": (1, 1), "n2": (2, 0), "n3": (0, 2)}  # in each zone


def start_node(cluster, name):
    gpus = [Device(f"g{zone}-{n}", numa=(zone,)) for zone, count in enumerate(GPUS[name]) for n in range(count)]
    return cluster.add_node(name, devices={GPU: gpus}, wait=False)


def start_nodes(cluster, names=GPUS):
    """Returns the agents. Each node has 15 + 16 CPUs."""
    nodes = [start_node(cluster, name) for name in names]
    cluster.wait_ready(180)
    agents = {node.name: start_agent(cluster, node) for node in nodes}
    return {name: agent.wait_ready() for name, agent in agents.items()}


def random_job(rng, gang):
    """Each member's CPUs and GPUs. It always fits an idle cluster of the first three nodes."""
    if not gang:
        return [(rng.choice([1, 3, 8, 13]), rng.choice([0, 0, 1]))]
    launcher = [(rng.choice([1, 2]), 0)] * rng.randint(0, 1)
    return launcher + [(rng.choice([4, 6, 7, 10, 12]), rng.choice([0, 0, 1]))] * rng.randint(2, 3)


@dataclass
class Refusal:
    pod: str
    node: str
    reason: str
    unbound_at: float  # when it was last seen without a node
    seen_at: float


@dataclass
class Job:
    name: str
    gang: bool
    members: dict = field(default_factory=dict)  # each one's shape, by name


class Stream:
    """A job ends only once all its members run together, so half a gang would never make way."""

    def __init__(self, stage, end_pod):
        self._stage, self._end_pod = stage, end_pod
        self.waiting, self.done, self.refusals = [], [], []
        self._unbound_at = {}

    def submit(self, name, shapes, group_last=False):
        job = Job(name, gang=len(shapes) > 1)
        if job.gang and not group_last:
            self._stage.add_group(name, len(shapes))
        for index, shape in enumerate(shapes):
            self._create(job, f"{name}-{index}", shape)
        if job.gang and group_last:
            self._stage.add_group(name, len(shapes))
        self.waiting.append(job)

    def step(self):
        now = time.monotonic()
        pods = {pod["metadata"]["name"]: pod for pod in self._stage.api.list_pods()}
        for job in list(self.waiting):
            members = {name: pods[name] for name in job.members}
            if all(pod["status"]["phase"] == "Running" for pod in members.values()):
                for name, pod in members.items():
                    self._end_pod(name, pod["spec"]["nodeName"])
                self.waiting.remove(job)
                self.done.append(job)
            for name, pod in members.items():
                if not (node := pod["spec"].get("nodeName")):
                    self._unbound_at[name] = now
                elif pod["status"]["phase"] in ("Failed", "Succeeded"):
                    reason = pod["status"].get("reason", "")
                    self.refusals.append(Refusal(name, node, reason, self._unbound_at[name], time.monotonic()))
                    self._stage.api.delete_pod(name)
                    self._create(job, f"{name}r", job.members.pop(name))

    def run_until(self, condition, what, timeout=150):
        try:
            wait_for(lambda: self.step() or condition(), what, timeout, interval=0.2)
        except TimeoutError as error:
            error.add_note(self._stage.cluster.kubectl("get", "pods,podgroups", "-o", "wide"))
            raise

    def _create(self, job, name, shape):
        job.members[name], self._unbound_at[name] = shape, time.monotonic()
        self._stage.create(guaranteed(name, shape[0], gpus=shape[1], group=job.name if job.gang else None))
