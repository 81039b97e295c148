"""Pods that are written oddly, or whose status says more than their spec, still count for what they hold."""

import json

import pytest

from numafit.demand import demand_of_pod
from numafit.kube.objects import Pod
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.pod import PLACEMENT_ANNOTATION, PodInfo
from testbed import container, pod
from tests.scheduler.ledger.exporters import EXPORTERS, poll
from tests.scheduler.rig import decoded, guaranteed

MIRROR = "kubernetes.io/config.mirror"
ENHANCEMENT = "katalyst.kubewharf.io/memory_enhancement"
NESTED = "[" * 2000 + "]" * 2000
UNKNOWN = [{"name": "app", "state": {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}}]


def info(manifest, **status):
    return PodInfo(decoded(manifest | {"status": status}, Pod))


@pytest.mark.parametrize(("qos_class", "bound"), [("BestEffort", {"p": "n1"}), ("Guaranteed", {})])
def test_the_class_in_the_status_decides_whether_a_pod_needs_a_zone(rig, qos_class, bound):
    rig.add_node("n1", (8, 8))
    rig.create(guaranteed("p", cpu=12, resources={}) | {"status": {"qosClass": qos_class}})

    assert rig.schedule() == bound


def test_the_class_in_the_status_overrules_the_containers():
    manifest = guaranteed("p", cpu=2) | {"status": {"qosClass": "Burstable"}}
    assert not demand_of_pod(decoded(manifest, Pod)).may_be_zoned


@pytest.mark.parametrize(
    "annotations",
    [
        {PLACEMENT_ANNOTATION: f'{{"v":1,"seq":1,"zones":[0],"x":{NESTED}}}'},
        {PLACEMENT_ANNOTATION: '{"x":' * 1500 + "1" + "}" * 1500},
        {PLACEMENT_ANNOTATION: f'{{"v":1,"seq":{"9" * 4300},"zones":[0]}}'},
        {PLACEMENT_ANNOTATION: f'{{"v":1,"seq":{"9" * 5000},"zones":[0]}}'},
        {PLACEMENT_ANNOTATION: '{"v":1,"seq":-5,"zones":[-1,99999999999999]}'},
        {PLACEMENT_ANNOTATION: '{"v":1,"seq":1,"zones":[0],"group":"\\ud800"}'},
        {"katalyst.kubewharf.io/qos_level": "dedicated_cores", ENHANCEMENT: f'{{"numa_binding":{NESTED}}}'},
        {MIRROR: ""},
    ],
    ids=["nested lists", "nested objects", "huge", "huger", "negative", "half a character", "katalyst", "mirror"],
)
def test_no_annotation_hides_a_pod_or_disturbs_the_next(rig, annotations):
    rig.add_node("n1", (8, 8))
    rig.run(pod("odd", container(cpu="14500m"), annotations=annotations), "n1")
    rig.create(guaranteed("large", cpu=4), guaranteed("small", cpu=1))

    assert rig.schedule() == {"small": "n1"}
    assert rig.info("small").placement.seq == 1


def test_a_placement_that_follows_the_highest_sequence_keeps_its_zones(rig):
    rig.add_node("n1", (8, 8))
    forged = json.dumps({"v": 1, "seq": 1 << 53, "zones": []})
    rig.run(pod("odd", container(), annotations={PLACEMENT_ANNOTATION: forged}), "n1")
    rig.create(guaranteed("p"))
    rig.schedule()

    assert rig.info("p").placement.zones == (0,)


def test_a_pod_that_claims_to_mirror_another_does_not_take_its_place_in_the_ledger(rig):
    rig.add_node("n1", (8, 8))
    rig.run(guaranteed("real", cpu=6), "n1")
    rig.create(pod("impostor", container(), node="n1", annotations={MIRROR: rig.info("real").uid}))
    rig.delete("impostor")
    rig.schedule()
    rig.now += 60
    rig.create(guaranteed("p", cpu=2))

    assert rig.schedule() == {"p": "n1"}


def test_the_mirror_of_a_static_pod_whose_file_names_a_uid_has_that_uid():
    mirror = guaranteed("etcd", annotations={MIRROR: "1-2"})
    mirror["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "3-4"}]
    assert info(mirror).kubelet_uid == "1-2"


@pytest.mark.parametrize("quantity", ["1e999", "1e999999999", "1" * 50])
def test_a_pod_with_an_unreadable_quantity_counts_for_its_other_requests(rig, quantity):
    rig.add_node("n1", (8, 8))
    odd = container(cpu="14500m", extra={"ephemeral-storage": quantity})
    rig.create(pod("running", odd, node="n1"), pod("pending", odd, schedulerName="numafit"), guaranteed("p", cpu=4))

    assert rig.schedule() == {}
    assert (rig.reason("pending"), rig.reason("p")) == (Reason.UNSUPPORTED, Reason.UNSCHEDULABLE)
    assert "is not a quantity" in rig.message("pending")


@pytest.mark.parametrize(
    ("reason", "message", "refused"),
    [
        ("TopologyAffinityError", "Pod was rejected: Resources cannot be allocated with Topology locality", True),
        ("UnexpectedAdmissionError", "", True),
        ("OutOfcpu", "", True),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure].", True),
        ("Evicted", "The node was low on resource: memory.", False),
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", False),
        ("DeadlineExceeded", "Pod was active on the node longer than the specified deadline", False),
        ("", "", False),
    ],
)
@pytest.mark.parametrize("statuses", [[], UNKNOWN], ids=["at first", "with unknown containers"])
def test_a_refusal_is_told_from_other_ends(reason, message, refused, statuses):
    seen = info(guaranteed("p", node="n1"), phase="Failed", reason=reason, message=message, containerStatuses=statuses)
    assert (seen.refused, seen.admitted) == (refused, bool(statuses) and not refused)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("conditions", [[{"type": "PodResizePending", "reason": "Infeasible"}], []])
def test_a_resized_pod_counts_in_the_zones_for_what_it_holds(rig, exporter, conditions):
    rig.add_node("n1", (8, 8), report=False)
    rig.create(guaranteed("resized", cpu=2, node="n1"))
    rig.start("resized", report=False)
    poll(rig, exporter)
    held, asked = ({"cpu": cpus, "memory": "1Gi"} for cpus in "26")
    rig.update(
        "resized",
        spec={"containers": [{"name": "app", "resources": {"requests": asked, "limits": asked}}]},
        status={
            "conditions": conditions,
            "containerStatuses": [{"name": "app", "resources": {"requests": held}, "allocatedResources": held}],
        },
    )
    rig.schedule()
    rig.now += 1000
    rig.schedule()

    assert rig.cluster.nodes["n1"].states.settled
    demand = rig.info("resized").demand
    assert (demand.pod.cpus, dict(demand.totals)["cpu"]) == (2, 2000 if conditions else 6000)


def test_a_container_that_is_allocated_but_not_running_counts_its_spec_in_the_totals(rig):
    status = {"name": "app", "allocatedResources": {"cpu": "4", "memory": "1Gi"}}
    rig.create(guaranteed("p", cpu=2, node="n") | {"status": {"phase": "Running", "containerStatuses": [status]}})

    assert dict(rig.info("p").demand.totals)["cpu"] == 2000
    assert rig.info("p").demand.pod.cpus == 4
