"""Streams, replies and hardware that only a stand-in for the kubelet can offer."""

import time

from numafit_agent.kubelet import podresources_pb2 as pb
from numafit_agent.kubelet.podresources import BURST, CALLS_PER_SECOND
from testbed import container, wait_for
from tests.agent.rig import GIB, attributes, available, eventually, triples
from tests.agent.stand_in import listed, memory
from tests.agent.sysfs_trees import Machine, Zone, remove


def test_a_watch_message_of_any_shape_prompts_a_list(new_stand_in_rig):
    rig = new_stand_in_rig(serves_watch=True).start()
    rig.node.pods = [listed("first", cpu_ids=[4])]
    rig.node.events.put(b"\x08\x02 not even protobuf")
    rig.expect("cpu", 3, 3)


def test_a_watch_that_ends_is_opened_again(new_stand_in_rig):
    rig = new_stand_in_rig(serves_watch=True).start()
    rig.node.events.put(None)
    wait_for(lambda: rig.node.calls["Watch"] == 2, "a second Watch")
    rig.node.pools.cpu_ids.remove(7)
    rig.node.events.put(b"")
    rig.expect("cpu", 3, 3)


def test_an_unimplemented_watch_is_dropped_quietly_and_tried_on_the_next_kubelet(new_stand_in_rig):
    rig = new_stand_in_rig().start("--sleep-interval=50ms")
    rig.wait_looks(20)  # at our rate limit, longer than the pause before a second try
    assert rig.node.calls["Watch"] == 1
    assert "Watch" not in rig.agent.log
    rig.node.stop()
    rig.node.start()
    eventually(lambda: rig.node.calls["Watch"], 2)


def test_a_storm_of_events_takes_a_fifth_of_the_kubelets_rate_limit(new_stand_in_rig):
    start = time.monotonic()
    rig = new_stand_in_rig(serves_watch=True).start()

    def calls():
        return rig.node.calls["List"] + rig.node.calls["GetAllocatableResources"]

    while calls() < 60:
        rig.node.events.put(b"")
        wait_for(rig.node.events.empty, "the event to be sent", interval=0.001)
    assert CALLS_PER_SECOND <= 100 / 5
    assert calls() <= BURST + CALLS_PER_SECOND * (time.monotonic() - start)


def test_a1_zones_without_memory_or_without_cpus(new_stand_in_rig):
    machine = Machine({0: Zone("0-3", hugepages={2 << 20: 0}), 1: Zone("4-7", memory=0), 2: Zone("", 4 * GIB)})
    rig = new_stand_in_rig(machine=machine)
    rig.node.pools = pb.AllocatableResourcesResponse(
        cpu_ids=range(1, 8), memory=[memory(8 * GIB, 0), memory(4 * GIB, 2)]
    )
    nrt = rig.start().nrt()
    assert triples(nrt, "cpu") == {"node-0": (4, 3, 3), "node-1": (4, 4, 4)}
    assert triples(nrt, "memory") == {"node-0": (8 * GIB,) * 3, "node-2": (4 * GIB,) * 3}


def test_a2_sparse_ids_keep_their_names_and_costs(new_stand_in_rig):
    rig = new_stand_in_rig(machine=Machine({0: Zone("0-3"), 8: Zone("4-7")}))
    zones = rig.node.sysfs_root / "devices/system/node"
    for name, text in {"possible": "0-15", "node0/distance": "10 40", "node8/distance": "40 10"}.items():
        (zones / name).write_text(text)
    rig.node.pods = [listed("far", cpu_ids=[4], memory=[memory(GIB, 8)])]
    nrt = rig.start().nrt()
    costs = {zone["name"]: {cost["name"]: cost["value"] for cost in zone["costs"]} for zone in nrt["zones"]}
    assert costs == {"node-0": {"node-0": 10, "node-8": 40}, "node-8": {"node-0": 40, "node-8": 10}}
    assert triples(nrt, "memory")["node-8"] == (8 * GIB, 8 * GIB, 7 * GIB)


def test_a6_a_pod_that_the_api_server_does_not_know_is_counted(new_stand_in_rig):
    rig = new_stand_in_rig()
    rig.node.pods = [listed("unknown", cpu_ids=[4])]
    assert triples(rig.start().nrt(), "cpu")["node-1"] == (4, 4, 3)
    assert list(rig.report().pods) == ["default/unknown"]
    rig.node.pods = []
    rig.expect("cpu", 3, 4)


def test_a8_a_list_that_refills_after_a_restart_is_waited_out(new_stand_in_rig):
    rig = new_stand_in_rig()
    whole = [listed(name, cpu_ids=[cpu], memory=[memory(GIB, 1)]) for name, cpu in (("a", 4), ("b", 5))]
    rig.node.pods = whole
    for name in "ab":
        rig.send(name, container(cpu=1, memory="1Gi"))
        status = {"phase": "Running", "containerStatuses": [{"name": "app", "ready": True}]}
        rig.api.request("PATCH", f"/api/v1/namespaces/default/pods/{name}/status", {"status": status})
    before = rig.start().nrt()

    rig.node.stop()
    rig.node.pods = []
    rig.node.config_path.write_text(rig.node.config_path.read_text().replace("single-numa-node", "restricted"))
    rig.node.start()
    rig.wait_unready("it lacks 2 of its 2 pods")
    assert rig.attribute("topologyManagerPolicy") == "single-numa-node"
    rig.node.pods = whole
    eventually(lambda: rig.attribute("topologyManagerPolicy"), "restricted")
    assert {available(nrt, "cpu") for nrt in rig.versions_since(before)} == {(3, 2)}


def test_a_kubelet_that_has_gone_makes_the_report_stale_at_the_first_look(new_stand_in_rig):
    rig = new_stand_in_rig().start()
    rig.node.stop()
    rig.wait_looks(2)
    assert "kubelet" in rig.attribute("numafit/stale")


def test_a_kubelet_that_fails_one_call_leaves_the_report_standing(new_stand_in_rig):
    rig = new_stand_in_rig(serves_watch=True).start()
    before = rig.nrt()
    rig.node.failures, rig.node.pods = 1, [listed("first", cpu_ids=[4])]
    rig.node.events.put(b"")
    rig.expect("cpu", 3, 3)
    assert not any("numafit/stale" in attributes(nrt) for nrt in rig.versions_since(before))


def test_an_agent_that_starts_without_a_kubelet_marks_the_old_report_stale(new_stand_in_rig):
    rig = new_stand_in_rig().start()
    rig.agent.stop(grace=0)
    rig.node.stop()
    rig.agent.start()
    assert "no kubelet" in rig.wait_stale()
    assert available(rig.nrt(), "cpu") == (3, 4)


def test_a10_a_6_mb_list_is_decoded(new_stand_in_rig):
    rig = new_stand_in_rig()
    rig.node.pods = [listed(f"{n}-{'x' * 60_000}") for n in range(100)] + [listed("last", cpu_ids=[4])]
    assert pb.ListPodResourcesResponse(pod_resources=rig.node.pods).ByteSize() > 6e6
    assert available(rig.start().nrt(), "cpu") == (3, 3)


def test_a10_a_rate_limit_refusal_is_retried(new_stand_in_rig):
    rig = new_stand_in_rig()
    rig.node.refusals = 3
    assert available(rig.start().nrt(), "cpu") == (3, 4)
    assert rig.agent.metric("numafit_agent_kubelet_calls_total", method="List") > 3
    assert rig.agent.metric("numafit_agent_errors_total", stage="kubelet") == 0


def test_a_reply_beyond_the_limit_is_reported(new_stand_in_rig):
    rig = new_stand_in_rig()
    rig.node.pods = [listed("x" * (17 << 20))]
    rig.start(ready=False).wait_unready("larger than max")
    assert rig.nrt() == {}


def test_a_pod_level_allocation_includes_its_containers(new_stand_in_rig):
    rig = new_stand_in_rig()
    shared = listed("shared", cpu_ids=[4], memory=[memory(GIB, 1)])
    shared.MergeFrom(pb.PodResources(cpu_ids=[4, 5, 6], memory=[memory(3 * GIB, 1)]))
    rig.node.pods = [shared]
    nrt = rig.start().nrt()
    assert (available(nrt, "cpu"), available(nrt, "memory")) == ((3, 1), (8 * GIB, 5 * GIB))


def test_an_agent_that_cannot_learn_the_policy_stays_unready_and_writes_nothing(new_stand_in_rig):
    rig = new_stand_in_rig()
    hidden = rig.node.config_path.rename(rig.node.root_dir / "elsewhere.yaml")
    rig.start("--kubelet-config-file=", ready=False).wait_unready("cannot learn the kubelet's policy")
    assert rig.nrt() == {}
    hidden.rename(rig.node.config_path)
    rig.agent.wait_ready()
    assert rig.attribute("topologyManagerPolicy") == "single-numa-node"


def test_an_override_needs_no_configuration(new_stand_in_rig):
    rig = new_stand_in_rig()
    rig.node.config_path.unlink()
    published = attributes(rig.start("--kubelet-config-file=", "--topology-manager-policy=restricted").nrt())
    assert published["topologyManagerPolicy"] == "restricted"
    assert (published["numafit/cpu-manager"], published["numafit/memory-manager"]) == ("static", "Static")


def test_a_configuration_that_the_kubelets_pools_deny_is_not_believed(new_stand_in_rig):
    rig = new_stand_in_rig()
    rig.node.config_path.write_text("topologyManagerPolicy: none")
    rig.start(ready=False).wait_unready("it shows cpuManagerPolicy static")
    assert rig.nrt() == {}


def test_unreadable_hardware_is_reported_until_it_is_back(new_stand_in_rig):
    rig = new_stand_in_rig()
    (rig.node.sysfs_root / "devices/system/node/node1/cpulist").write_text("four")
    rig.start(ready=False).wait_unready("node1/cpulist")
    remove(rig.node.sysfs_root, "devices/system/node/node1/cpulist")
    rig.expect("cpu", 3, 4)
