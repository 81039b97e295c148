"""What the scheduler predicts is what the container runtime enforces."""

import json

from testbed.e2e.artifacts.images import PAUSE
from testbed.e2e.guest import ZONE_CPUS
from testbed.e2e.host import PATIENCE
from testbed.e2e.rig import MANIFESTS, Rig, eventually, expect

GANG = "trainers"
MEMBERS = ("trainer-0", "trainer-1", "trainer-2")
_EXAMPLES_IMAGE, _EXAMPLE_PODS = "registry.k8s.io/pause:3.10", 8


def a_pod_is_pinned_to_the_predicted_zone(rig: Rig) -> str:
    # CPU 0 is reserved, so four fit only in zone 1.
    rig.submit("pinned", cpus=4)
    zone, cpuset = _pinning(rig, "pinned", cpus=4)
    expect("the zone", zone, 1)
    rig.wait_free_cpus(3, 0)
    rig.delete("pinned")
    rig.wait_free_cpus(3, 4)
    return f"a pod predicted for zone {zone} has cpuset.cpus {cpuset} and cpuset.mems {zone}; the NRT follows it"


def an_oversized_pod_stays_pending(rig: Rig) -> str:
    # The node has six whole CPUs to give, so kube-scheduler would bind this and the kubelet refuse it.
    rig.submit("oversized", cpus=5)
    message = _wait_held_back(rig, "oversized")
    rig.delete("oversized")
    return f"a pod with 5 CPUs stays Pending: {message}"


def the_examples_run_or_wait(rig: Rig) -> str:
    examples, api = MANIFESTS / "examples", rig.cluster.api
    rig.guest.run(f"ctr --namespace k8s.io images tag {PAUSE} {_EXAMPLES_IMAGE}")
    rig.cluster.kubectl("apply", "-f", examples)
    _pinning(rig, "pinned", cpus=4)
    # The others are too large for this guest, or want a GPU.
    eventually(lambda: len(api.list_pods()) == _EXAMPLE_PODS, "the examples' controllers to create their pods")
    others = {each["metadata"]["name"] for each in api.list_pods()} - {"pinned"}
    for name in others:
        _wait_held_back(rig, name)
    rig.cluster.kubectl("delete", "-f", examples, "--cascade=foreground", f"--timeout={PATIENCE}s")
    rig.wait_free_cpus(3, 4)
    return f"of manifests/examples, the pod that fits is pinned and the other {len(others)} stay Pending"


def a_gang_starts_whole(rig: Rig) -> str:
    group = {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": GANG},
        "spec": {"minMember": len(MEMBERS)},
    }
    rig.cluster.kubectl("apply", "-f", "-", input=json.dumps(group))
    labels = {"scheduling.x-k8s.io/pod-group": GANG}
    *early, last = MEMBERS
    for name in early:
        rig.submit(name, cpus=2, labels=labels)
    for name in early:
        _wait_held_back(rig, name)
    rig.submit(last, cpus=2, labels=labels)
    pinnings = [_pinning(rig, name, cpus=2) for name in MEMBERS]
    rig.wait_free_cpus(1, 0)
    places = ", ".join(f"zone {zone} (CPUs {cpuset})" for zone, cpuset in pinnings)
    return f"a gang of 3 waits for its last member, then runs as predicted in {places}"


def _pinning(rig: Rig, name: str, cpus: int) -> tuple[int, str]:
    """The predicted zone and the container's cpuset, which must agree."""
    running = rig.wait_running(name)
    (zone,) = json.loads(running["metadata"]["annotations"]["numafit/placement"])["zones"]
    cpuset = rig.read_cgroup(running, "cpuset.cpus.effective")
    ranges = [[int(end) for end in part.split("-")] for part in cpuset.split(",")]
    held = {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}
    expect(f"the number of {name}'s CPUs", len(held), cpus)
    expect(f"{name}'s CPUs outside zone {zone}", held - ZONE_CPUS[zone], set())
    expect(f"{name}'s memory zone", rig.read_cgroup(running, "cpuset.mems.effective"), str(zone))
    return zone, cpuset


def _wait_held_back(rig: Rig, name: str) -> str:
    def verdict() -> dict[str, str] | None:
        conditions = rig.cluster.api.get_pod(name)["status"].get("conditions", ())
        return next((each for each in conditions if each["type"] == "PodScheduled"), None)

    condition = eventually(verdict, f"the scheduler's verdict on pod {name}")
    expect(f"whether {name} is scheduled", condition["status"], "False")
    expect(f"{name}'s phase", rig.cluster.api.get_pod(name)["status"]["phase"], "Pending")
    return condition["message"]
